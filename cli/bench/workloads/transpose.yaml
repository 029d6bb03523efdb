about: Turns 16-bit projections into float32 sinograms, which swaps the first two axes.
plan:
  inputs: {frames: "frames.h5:/data", flat: "flat.h5:/data"}
  program: |
    sinograms = np.transpose(frames / flat, (1, 0, 2))
  outputs: {sinograms: "out.h5:/sinograms"}
data:
  n: {small: 20, default: 2000}
  once: flat = rng.uniform(9000, 10000, (400, 640)).astype("f4")
  block: frames = rng.integers(2000, 9000, (rows, 400, 640), dtype="u2")
  storage:
    frames: {chunks: [1, 400, 640]}
peers:
  numpy: |
    frames, flat = load().values()
    sinograms = output("sinograms", (400, len(frames), 640), "f4")
    sinogram = np.empty((len(frames), 640), "f4")
    for row in range(400):
        sinograms[row] = np.divide(frames[:, row], flat[row], out=sinogram)
  dask: run(100)
  jax: run()
