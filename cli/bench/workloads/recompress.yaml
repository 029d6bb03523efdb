about: Subtracts a baseline from zstd-compressed int16 samples, and stores the result with zstd.
plan:
  inputs: {counts: "counts.h5:/data", baseline: "baseline.h5:/data"}
  program: |
    excess = counts - baseline
    signal = np.where(excess > 8, excess, 0)
  outputs:
    signal: {to: "out.h5:/signal", compression: zstd, chunks: [2048, -1]}
data:
  n: {small: 16384, default: 2048000}
  once: baseline = rng.integers(100, 200, 256, dtype="i2")
  block: counts = baseline + rng.integers(-16, 16, (rows, 256), dtype="i2")
  storage:
    counts: {chunks: [2048, 256], compression: zstd, shuffle: true}
peers:
  numpy: run(2048)
  dask: run(16384)
  numexpr: |
    import numexpr
    for start, values in blocks(8192):
        signal = numexpr.evaluate("where(counts - baseline > 8, counts - baseline, 0)", values)
        put(start, signal=signal.astype("i2"))
  jax: run(16384)
