"""Makes the sample files. Every value is made up."""

from pathlib import Path

import h5py
import numpy as np


def make_table(folder: Path, rng: np.random.Generator) -> None:
    features = rng.normal(np.arange(8), np.arange(1, 9), (4000, 8))
    weights = np.array([3, -2, 0, 1, 0, 0.5, 0, -1]) / np.arange(1, 9)
    with h5py.File(folder / "table.h5", "w") as file:
        file["features"] = features.astype("f4")
        file["target"] = (features @ weights + rng.normal(0, 0.1, 4000)).astype("f4")


def make_frames(folder: Path, rng: np.random.Generator) -> None:
    dark = rng.integers(95, 105, (32, 32), "u2")
    with h5py.File(folder / "dark.h5", "w") as file:
        file["dark"] = dark
        file["dark"].attrs["gain"] = 0.25
    (folder / "frames").mkdir(exist_ok=True)
    for run in (1, 2, 3):
        frames = dark + rng.poisson(run, (10 * run, 32, 32)) - 1
        with h5py.File(folder / f"frames/run_{run}.h5", "w") as file:
            file.create_dataset("data", data=frames, dtype="u2", chunks=(5, 32, 32), compression=4)


def make_sea(folder: Path, rng: np.random.Generator) -> None:
    axes = {
        "time": (np.arange(24) * 30.0, "days since 2020-01-01"),
        "lat": (np.linspace(-55, 55, 12), "degrees_north"),
        "lon": (np.arange(18) * 20.0, "degrees_east"),
    }
    warmth = 28 * np.cos(np.radians(axes["lat"][0]))[:, None] + rng.normal(0, 1, (24, 12, 18))
    packed = np.round(100 * warmth).astype("i2")
    packed[:, 3:6, 4:8] = -999  # land
    with h5py.File(folder / "sea.nc", "w", track_order=True) as file:
        sst = file.create_dataset("sst", data=packed)
        sst.attrs.update(
            _FillValue=np.int16(-999), scale_factor=np.float32(0.01), units=np.bytes_("degC")
        )
        for dim, (name, (values, units)) in zip(sst.dims, axes.items()):
            scale = file.create_dataset(name, data=values)
            scale.attrs["units"] = np.bytes_(units)
            scale.make_scale(name)
            dim.attach_scale(scale)


if __name__ == "__main__":
    for make in (make_table, make_frames, make_sea):
        make(Path(__file__).parent, np.random.default_rng(1))
