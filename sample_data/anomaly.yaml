# Departures from the mean in a NetCDF-4 file, which xarray can open again.
inputs:
  sst: sea.nc:/sst                  # packed integers read as degrees, and land as NaN
program: |
  mean = sst.mean(axis=0)
  anomaly = sst - mean
outputs:
  anomaly: {to: out/sea.nc:/anomaly, like: sst}   # with the input's coordinates and units
  mean: {to: out/sea.nc:/mean, like: sst}
