about: Forty steps of conjugate gradient for least squares on 200 features.
plan:
  inputs: {A: "A.h5:/data", b: "b.h5:/data"}
  program: |
    x = np.zeros(A.shape[1])
    r = b @ A
    p = r
    for step in range(40):
        q = (A @ p) @ A
        size = r @ r
        alpha = size / (p @ q)
        x = x + alpha * p
        r = r - alpha * q
        p = r + (r @ r) / size * p
  outputs: {x: "out.h5:/x"}
data:
  n: {small: 4001, default: 700000}
  once: |
    scales = np.linspace(1, 5, 200)
    weights = rng.normal(size=200)
  block: |
    A = scales * rng.normal(size=(rows, 200))
    b = A @ weights + rng.normal(size=rows)
floor: {passes: 41}
tolerance: 1e-7
peers:
  numpy: run()
  dask: |
    import dask
    A, b = dask.persist(*lazy(43750).values())
    parts, normal = A.to_delayed().ravel(), dask.delayed(lambda A, p: (A @ p) @ A)
    x, r = np.zeros(200), (b @ A).compute()
    p = r
    for step in range(40):
        q = sum(dask.compute(*[normal(part, p) for part in parts]))
        size = r @ r
        alpha = size / (p @ q)
        x, r = x + alpha * p, r - alpha * q
        p = r + (r @ r) / size * p
    save(x=x)
  jax: run()
