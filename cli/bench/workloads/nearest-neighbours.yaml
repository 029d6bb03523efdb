about: The ten nearest rows, by cosine distance, to each of 200 queries in 96 dimensions.
plan:
  inputs: {train: "train.h5:/data", test: "test.h5:/data"}
  program: |
    def unit(A):
        return A / np.linalg.norm(A, axis=1, keepdims=True)
    D = 1 - unit(test) @ unit(train).T
    nearest = np.argsort(D, axis=1, kind="stable")[:, :10]
    distance = np.take_along_axis(D, nearest, axis=1)
  outputs: {nearest: "out.h5:/nearest", distance: "out.h5:/distance"}
data:
  n: {small: 6001, default: 1500000}
  once: test = rng.normal(size=(200, 96))
  block: train = rng.normal(size=(rows, 96))
floor: {flops: 2 * n * 200 * 96}
gemm_bound: true
peers:
  numpy: |
    def unit(A):
        return A / np.sqrt(np.einsum("ij,ij->i", A, A))[:, None]
    queries, rows, distances = unit(load("test")["test"]), [], []
    for start, values in blocks(10000):
        similar = queries @ unit(values["train"]).T
        best = np.argpartition(similar, -10, axis=1)[:, -10:]
        rows.append(start + best)
        distances.append(1 - np.take_along_axis(similar, best, axis=1))
    distance, order = mm.topk(np.hstack(distances), 10, largest=False)
    save(nearest=np.take_along_axis(np.hstack(rows), order, axis=1), distance=distance)
  dask: |
    import dask.array as da
    train, test = lazy(10000).values()
    def unit(A):
        return A / np.sqrt(np.einsum("ij,ij->i", A, A))[:, None]
    queries = unit(test)
    D = da.blockwise(lambda block: 1 - queries @ unit(block).T, "qn", train, "nd",
                     new_axes={"q": 200}, concatenate=True, dtype=float)
    save(nearest=D.argtopk(-10, axis=1), distance=D.topk(-10, axis=1))
  jax: |
    import jax, jax.numpy as jnp
    @jax.jit
    def best(train, test):
        train, test = (A / jnp.linalg.norm(A, axis=1, keepdims=True) for A in (train, test))
        similar = test @ train.T
        # On a CPU, top_k is fast for float32 alone: shortlist with it, and rank in float64.
        rows = jax.lax.top_k(similar.astype("f4"), 12)[1]
        return 1 - jnp.take_along_axis(similar, rows, axis=1), rows
    rows, distances = [], []
    for start, values in blocks(10000):
        distance, row = map(np.asarray, best(**jax.device_put(values)))
        rows.append(start + row.astype("i8"))
        distances.append(distance)
    distance, order = mm.topk(np.hstack(distances), 10, largest=False)
    save(nearest=np.take_along_axis(np.hstack(rows), order, axis=1), distance=distance)
