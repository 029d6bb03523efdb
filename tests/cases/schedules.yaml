# How often a program reads its inputs: `scans` is the bytes read over those that the used inputs
# hold. Each case also gives NumPy's result, in both modes. See test_schedules.py for the inputs.
- name: several reductions share a pass
  program: r = X.sum(0) + X.max() + X.var(0) + np.linalg.norm(X)
  scans: 1
- name: centring takes two passes
  program: r = (X - X.mean(0)) / X.std(0)
  scans: 2
- name: row-wise steps stay in the pass
  program: r = mm.softmax(X).argmax(1) + mm.logsumexp(X, 1)
  scans: 1
- name: a product with a product reads once
  program: r = X.T @ (X @ np.arange(24.0))
  scans: 1
- name: a Gram matrix and a vector product share a pass
  program: r = np.linalg.solve(X.T @ X, X.T @ X[:, 0] + X.T @ np.tanh(X @ np.ones(24)))
  scans: 2
- name: a branch brings the live reductions along
  program: |
    total, top = X.sum(0), X.max()
    r = total if top > 0 else 0
  scans: 1
- name: elements of one reduction share its pass
  program: |
    m = X.mean(0)
    r = float(m[0]) + float(m[1]) + m
  scans: 1
- name: independent iterations share a pass
  program: r = np.array([np.count_nonzero(v > t) for t in np.linspace(-1, 1, 20)])
  scans: 1
- name: so do their selections
  program: |
    r = []
    for t in range(20):
        kept = v[v > t / 20]
        r.append(kept.mean() + kept.std())
  scans: 1
- name: a loop keeps what it decodes
  program: |
    r = np.ones(24)
    for _ in range(12):
        r = Z.T @ (Z @ r)
        r /= np.linalg.norm(r)
  scans: 2
- name: shifted slices share a read
  program: r = X[2:] - 2 * X[1:-1] + X[:-2]
  scans: 1.05
- name: a slice of a result reads only its rows
  program: r = np.exp(X * 2)[:2000]
  scans: 0.1
- name: chunks that a mask leaves out are not read
  program: r = Z[np.arange(len(Z)) < 2000].sum(0)
  scans: 0.11
- name: nor are those that no index picks
  program: r = Z[[5, 19_000, 7]]
  scans: 0.06
- name: a scattered gather costs about one scan
  program: r = C[np.arange(50_000) * 7919 % len(C)]
  scans: 1.3
- name: the first few of a sort need no sort
  program: r = np.argsort(v)[:7]
  scans: 1
- name: groups take one pass
  program: r = mm.group(X, np.argmin(X, 1), 24, "mean")
  scans: 1
- name: chunks that cut across the blocks are decoded once
  program: r = np.median(Z, 0)
  scans: 1
- name: what no output needs is not computed
  program: |
    unused = np.exp(X).sum()
    r = X[0] * 2
  scans: 0.01
- name: rows read one at a time share their chunk
  program: r = sum(Z[i].max() for i in range(1000))
  scans: 0.06
- name: parts of an array are each read once
  program: r = [part.std() for part in np.split(X, 20)]
  scans: 1
- name: many indices far apart skip the chunks between them
  program: r = C[np.arange(0, len(C), 4000)]
  scans: 0.26
- name: many indices into a few rows read only those
  program: r = C[np.arange(300_000) * 7 % 5000]
  scans: 0.02
