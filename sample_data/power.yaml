# The leading singular vector, by a loop that depends on the data. See it with `matmill explain`.
params: {tolerance: 1e-9}
inputs:
  X: table.h5:/features
program: |
  def unit(v):
      return v / np.linalg.norm(v)

  v = unit(np.ones(X.shape[1]))
  for step in range(100):
      v, last = unit(X.T @ (X @ v)), v   # one read of X for both products
      if np.abs(v - last).max() < tolerance:
          break
  print(f"stopped after {step + 1} steps")
outputs:
  v: out/power.h5:/v
