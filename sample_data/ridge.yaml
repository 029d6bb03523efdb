# Standardise a table and fit a ridge regression. Paths are relative to this file.
params:
  ridge: 1e-3                       # try --set ridge=100
inputs:
  X: table.h5:/features             # FILE:/DATASET
  y: table.h5:/target
program: |
  Z = (X - X.mean(axis=0)) / X.std(axis=0)
  beta = np.linalg.solve(Z.T @ Z + ridge * np.eye(X.shape[1]), Z.T @ y)
  print("weights:", np.round(beta, 2))
outputs:
  beta: out/ridge.h5:/beta
  Z: {to: out/ridge.h5:/z, compression: gzip, chunks: [1024, -1]}
