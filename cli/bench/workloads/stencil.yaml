about: A five-point Laplacian from shifted slices, with an output as large as the input.
plan:
  inputs: {u: "u.h5:/data"}
  program: |
    laplacian = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]
  outputs: {laplacian: "out.h5:/laplacian"}
data:
  n: {small: 258, default: 32002}
  block: u = rng.random((rows, 4096))
peers:
  numpy: run(64, halo=2)
  dask: |
    u = lazy(512)["u"]
    def stencil(block):
        return program(u=block)["laplacian"]
    padded = u.map_overlap(stencil, depth={0: 1}, boundary=0, trim=False, dtype=float,
                           chunks=(u.chunks[0], (4094,)))
    save(laplacian=padded[1:-1])
  numexpr: |
    import numexpr
    for start, values in blocks(256, halo=2):
        u = values["u"]
        a, b, c, d, e = u[:-2, 1:-1], u[2:, 1:-1], u[1:-1, :-2], u[1:-1, 2:], u[1:-1, 1:-1]
        put(start, 2, laplacian=numexpr.evaluate("a + b + c + d - 4 * e"))
  blosc2: |
    import blosc2
    for start, values in blocks(1000, halo=2):
        u = values["u"]
        parts = u[:-2, 1:-1], u[2:, 1:-1], u[1:-1, :-2], u[1:-1, 2:], u[1:-1, 1:-1]
        put(start, 2, laplacian=blosc2.lazyexpr("a + b + c + d - 4 * e", dict(zip("abcde", parts)))[:])
  jax: run(256, halo=2)
