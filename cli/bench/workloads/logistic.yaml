about: Twenty steps of gradient descent for a logistic regression on 64 features.
plan:
  inputs: {X: "X.h5:/data", y: "y.h5:/data"}
  program: |
    w = np.zeros(X.shape[1])
    for step in range(20):
        p = 1 / (1 + np.exp(-(X @ w)))
        w = w - 0.5 * (X.T @ (p - y)) / len(X)
  outputs: {w: "out.h5:/w"}
data:
  n: {small: 10007, default: 4000000}
  once: weights = rng.normal(size=64)
  block: |
    X = rng.normal(size=(rows, 64))
    y = (X @ weights + rng.normal(size=rows) > 0).astype("f8")
floor: {passes: 20}
peers:
  numpy: run()
  dask: |
    import dask
    X, y = dask.persist(*lazy(131072).values())
    @dask.delayed
    def gradient(X, y, w):
        return (1 / (1 + np.exp(-(X @ w))) - y) @ X
    parts, w = list(zip(X.to_delayed().ravel(), y.to_delayed())), np.zeros(64)
    for step in range(20):
        w = w - 0.5 * sum(dask.compute(*[gradient(*part, w) for part in parts])) / len(X)
    save(w=w)
  jax: |
    import jax
    @jax.jit
    def fit(X, y):
        def step(_, w):
            return w - 0.5 * ((jax.nn.sigmoid(X @ w) - y) @ X) / len(X)
        return jax.lax.fori_loop(0, 20, step, jax.numpy.zeros(64))
    save(w=fit(**jax.device_put(load())))
