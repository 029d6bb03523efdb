about: The exact median of each pixel over a stack of 16-bit frames, stored a frame to a chunk.
plan:
  inputs: {frames: "frames.h5:/data"}
  program: |
    background = np.median(frames, axis=0)
  outputs: {background: "out.h5:/background"}
data:
  n: {small: 21, default: 2001}
  block: frames = rng.integers(2000, 9000, (rows, 400, 640), dtype="u2")
  storage:
    frames: {chunks: [1, 400, 640]}
peers:
  numpy: |
    frames = load()["frames"]
    # A row of pixels at a time, turned so that each pixel's values are side by side.
    rows = [np.median(row.T.copy(), axis=1, overwrite_input=True) for row in frames.swapaxes(0, 1)]
    save(background=rows)
  dask: |
    def median(block):
        return np.median(block.transpose(1, 2, 0).copy(), axis=2, overwrite_input=True)
    import dask.array as da
    frames = da.from_array(load()["frames"], (-1, 4, -1), name=False)
    save(background=frames.map_blocks(median, drop_axis=0, dtype=float))
