about: Standardises 64 features and solves a ridge regression by the normal equations.
plan:
  inputs: {X: "X.h5:/data", y: "y.h5:/data"}
  program: |
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    beta = np.linalg.solve(Z.T @ Z + 1e-3 * np.eye(X.shape[1]), Z.T @ y)
  outputs: {beta: "out.h5:/beta"}
data:
  n: {small: 20001, default: 4000000}
  once: weights = rng.normal(size=64)
  block: |
    X = rng.normal(5, 2, (rows, 64))
    y = X @ weights + rng.normal(size=rows)
floor: {passes: 2, flops: n * 64 * 65}
peers:
  numpy: run()
  dask: |
    import dask
    X, y = lazy(65536).values()
    mean, std = dask.compute(X.mean(axis=0), X.std(axis=0))
    Z = (X - mean) / std
    grams = Z.map_blocks(lambda z: (z.T @ z)[None], new_axis=1, chunks=(1, 64, 64), dtype=float)
    gram, moment = dask.compute(grams.sum(axis=0), Z.T @ y)
    save(beta=np.linalg.solve(gram + 1e-3 * np.eye(64), moment))
  jax: run()
