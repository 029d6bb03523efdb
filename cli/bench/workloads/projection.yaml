about: Multiplies rows of 512 features by a 512 by 512 matrix, and keeps each row's norm.
plan:
  inputs: {X: "X.h5:/data", W: "W.h5:/data"}
  program: |
    norm = np.sqrt(np.sum((X @ W) ** 2, axis=1))
  outputs: {norm: "out.h5:/norm"}
data:
  n: {small: 2001, default: 400000}
  once: W = rng.normal(size=(512, 512))
  block: X = rng.normal(size=(rows, 512))
floor: {flops: 2 * n * 512 * 512}
gemm_bound: true
peers:
  numpy: run(4000)
  dask: run(4000)
  jax: run(4000)
