# Calibrate detector frames that are spread over several files.
inputs:
  raw: frames/run_*.h5:/data        # the matches are joined along axis 0
  dark: dark.h5:/dark
  gain: dark.h5:/dark@gain          # an attribute
program: |
  # Without the cast, a pixel below its dark level would stop the run with "overflow".
  photons = np.clip(raw.astype(np.float32) - dark, 0, None) * gain
  image = photons.mean(axis=0)
  totals = photons.sum(axis=(1, 2))
  print(f"the brightest of {len(totals)} frames is number {totals.argmax()}")
outputs:
  image: out/detector.h5:/image
  totals: out/detector.h5:/totals
