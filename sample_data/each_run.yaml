# The same few lines for every file, each with an output of its own.
each: raw                           # go through this input's files, instead of joining them
inputs:
  raw: frames/run_*.h5:/data
  dark: dark.h5:/dark
program: |
  image = raw.mean(axis=0) - dark
outputs:
  image: out/{stem}_mean.h5:/image  # {stem} is run_1, run_2, ...
