about: Monthly means, anomalies and their area-weighted spread, from twelve gzip-compressed files.
plan:
  inputs: {t2m: "t2m_*.h5:/data", day: "day_*.h5:/data", lat: "lat.h5:/data"}
  program: |
    month = day.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64) % 12
    clim = mm.group(t2m, month, 12, "mean")
    anom = t2m - clim[month]
    w = np.cos(np.deg2rad(lat))[None, :, None]
    spread = np.sqrt(np.nansum(anom**2 * w, axis=(1, 2)) / np.sum(~np.isnan(anom) * w, axis=(1, 2)))
  outputs: {clim: "out.h5:/clim", anom: "out.h5:/anom", spread: "out.h5:/spread"}
data:
  n: {small: 24, default: 1200}
  files: 12
  once: lat = np.linspace(-90, 90, 181 if n < 100 else 361)
  block: |
    t2m = 280 + rng.standard_normal((rows, len(lat), 2 * len(lat) - 2), "f4")
    t2m[:, :20, :50] = np.nan
    months = np.datetime64("1920-01") + np.arange(start, start + rows)
    day = months.astype("datetime64[D]").astype("i8")
  storage:
    t2m: {chunks: [1, 361, 720], compression: gzip, compression_opts: 1, shuffle: true}
floor: {passes: 2}
tolerance: 1e-4
peers:
  numpy: |
    t2m, day, lat = load().values()
    month = day.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64) % 12
    clim = np.stack([t2m[month == m].mean(axis=0, dtype="f8") for m in range(12)]).astype("f4")
    w, spread = np.cos(np.deg2rad(lat)), np.empty(len(t2m))
    for time, field in enumerate(t2m):
        field -= clim[month[time]]
        spread[time] = np.sqrt(np.nansum(field**2, axis=1) @ w / ((field == field).sum(axis=1) @ w))
    save(clim=clim, anom=t2m, spread=spread)
  dask: |
    import dask.array as da
    t2m = lazy(25)["t2m"].persist()
    day, lat = load("day", "lat").values()
    month = day.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64) % 12
    means = [t2m[month == m].mean(axis=0, dtype="f8") for m in range(12)]
    clim = da.stack(means).compute().astype("f4")
    months = da.from_array(month[:, None, None], (t2m.chunks[0], 1, 1))
    anom = da.map_blocks(lambda t, m: t - clim[m.ravel()], t2m, months, dtype="f4")
    w = np.cos(np.deg2rad(lat))
    spread = da.sqrt(da.nansum(anom**2, axis=2) @ w / ((anom == anom).sum(axis=2) @ w))
    save(clim=clim, anom=anom, spread=spread)
