about: Ten steps of Lloyd's algorithm, with 16 centres in 32 dimensions.
plan:
  inputs: {X: "X.h5:/data"}
  program: |
    C = X[:16]
    for step in range(10):
        label = np.argmin(np.sum(C**2, axis=1) - 2 * X @ C.T, axis=1)
        C = mm.group(X, label, 16, "sum") / np.maximum(np.bincount(label, minlength=16), 1)[:, None]
  outputs: {C: "out.h5:/C", label: "out.h5:/label"}
data:
  n: {small: 20001, default: 4000000}
  once: centres = 3 * rng.normal(size=(16, 32))
  block: X = rng.normal(size=(rows, 32)) + centres[np.arange(start, start + rows) % 16]
floor: {passes: 10, flops: 10 * 2 * n * 32 * 16}
peers:
  numpy: |
    X = load()["X"]
    C, label, members = X[:16], np.empty(len(X), np.int64), np.eye(16)
    for step in range(10):
        sums, lengths, twice = np.zeros((16, 32)), np.sum(C**2, axis=1), 2 * C.T
        for start in range(0, len(X), 8192):
            block = X[start : start + 8192]
            nearest = np.argmin(lengths - block @ twice, axis=1, out=label[start : start + 8192])
            sums += members.take(nearest, axis=0).T @ block
        C = sums / np.maximum(np.bincount(label, minlength=16), 1)[:, None]
    save(C=C, label=label)
  dask: |
    import dask
    X = lazy(62500)["X"].persist()
    @dask.delayed
    def assign(block, C):
        nearest = np.argmin(np.sum(C**2, axis=1) - block @ (2 * C.T), axis=1)
        return nearest, np.eye(16).take(nearest, axis=0).T @ block
    C, parts = X[:16].compute(), X.to_delayed().ravel()
    for step in range(10):
        labels, sums = zip(*dask.compute(*[assign(part, C) for part in parts]))
        label = np.concatenate(labels)
        C = sum(sums) / np.maximum(np.bincount(label, minlength=16), 1)[:, None]
    save(C=C, label=label)
  jax: |
    import jax, jax.numpy as jnp
    @jax.jit
    def step(X, C):
        label = jnp.argmin(jnp.sum(C**2, axis=1) - X @ (2 * C.T), axis=1)
        counts = jnp.maximum(jnp.bincount(label, length=16), 1)
        return jax.ops.segment_sum(X, label, 16) / counts[:, None], label
    X = jax.device_put(load()["X"])
    C = X[:16]
    for _ in range(10):
        C, label = step(X, C)
    save(C=C, label=label)
