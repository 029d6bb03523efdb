about: Corrects gzip-compressed 16-bit frames for dark and flat fields, and sums them both ways.
plan:
  inputs: {frames: "frames.h5:/data", dark: "dark.h5:/data", flat: "flat.h5:/data"}
  program: |
    C = (frames - dark) / (flat - dark)
    C = np.where(C > 0.05, C, 0)
    total = C.sum(axis=(1, 2))
    image = C.mean(axis=0)
  outputs: {total: "out.h5:/total", image: "out.h5:/image"}
data:
  n: {small: 16, default: 1000}
  once: |
    offsets = np.arange(512) - 256
    glow = 100 + 200 * np.exp(-(offsets[:, None] ** 2 + offsets**2) / 2e4)
    dark = rng.normal(90, 2, (512, 512)).astype("f4")
    flat = rng.normal(400, 5, (512, 512)).astype("f4")
  block: frames = rng.poisson(glow, (rows, 512, 512)).astype("u2")
  storage:
    frames: {chunks: [1, 512, 512], compression: gzip, shuffle: true}
tolerance: 1e-4
peers:
  numpy: &by_blocks |
    image = np.zeros((512, 512))
    for start, values in blocks(4):
        part = program(**values)
        put(start, total=part["total"])
        image += np.asarray(part["image"]) * len(values["frames"])
    save(image=(image / len(inputs["frames"])).astype("f4"))
  dask: run(16)
  numexpr: |
    import numexpr
    dark, flat = load("dark", "flat").values()
    span, image, least = flat - dark, np.zeros((512, 512)), np.float32(0.05)
    for start, values in blocks(8):
        frames = values["frames"].astype("f4")
        C = numexpr.evaluate("where((frames - dark) / span > least, (frames - dark) / span, 0)")
        put(start, total=C.sum(axis=(1, 2)))
        image += C.sum(axis=0)
    save(image=(image / len(inputs["frames"])).astype("f4"))
  jax: *by_blocks
