about: Calibrates bitshuffled frames from twelve files, and keeps those with enough photons.
plan:
  inputs: {raw: "raw_*.h5:/data", ped: "ped.h5:/data", gain: "gain.h5:/data", bad: "bad.h5:/data"}
  program: |
    stage = raw >> 14
    def pick(table):
        return np.where(stage == 0, table[0], table[1])
    photons = np.where(bad, 0, ((raw & 0x3FFF).astype(np.float32) - pick(ped)) / (pick(gain) * 9.3))
    score = np.count_nonzero(photons > 0.7, axis=(1, 2))
    hit = score >= 300
    which = np.flatnonzero(hit)
    kept = photons[hit]
    powder = kept.sum(axis=0)
  outputs:
    score: out.h5:/score
    which: out.h5:/which
    kept: out.h5:/kept
    powder: out.h5:/powder
data:
  n: {small: 24, default: 2004}
  files: 12
  once: |
    ped = np.full((2, 512, 512), 1000, "f4")
    gain = rng.uniform(40, 50, (2, 512, 512)).astype("f4")
    bad = rng.random((512, 512)) < 0.01
  block: |
    raw = rng.integers(900, 1100, (rows, 512, 512), dtype="u2")
    raw[-start % 5 :: 5, :40] += 3000
    raw[:, ::31] |= 1 << 14
  storage:
    raw: {chunks: [1, 512, 512], compression: bitshuffle}
peers:
  numpy: |
    which, kept, powder = [], [], np.zeros((512, 512))
    for start, values in blocks(2):
        part = program(**values)
        put(start, score=part["score"])
        which.append(start + part["which"])
        kept.extend(part["kept"])
        powder += part["powder"]
    frames = output("kept", (len(kept), 512, 512), "f4")
    for number, frame in enumerate(kept):
        frames[number] = frame
    save(which=np.concatenate(which), powder=powder.astype("f4"))
  dask: |
    import dask
    values = lazy(8)
    raw = values.pop("raw")
    find = dask.delayed(lambda block: program(raw=block, **values))
    parts = dask.compute(*map(find, raw.to_delayed().ravel()))
    score = np.concatenate([part["score"] for part in parts])
    kept = np.concatenate([part["kept"] for part in parts])
    save(score=score, which=np.flatnonzero(score >= 300), kept=kept, powder=kept.sum(axis=0))
  jax: |
    import jax, jax.numpy as jnp
    @jax.jit
    def calibrate(raw, ped, gain, bad):
        ped, gain = (jnp.where(raw >> 14 == 0, table[0], table[1]) for table in (ped, gain))
        photons = jnp.where(bad, 0, ((raw & 0x3FFF).astype("f4") - ped) / (gain * 9.3))
        return photons, jnp.count_nonzero(photons > 0.7, axis=(1, 2))
    scores, kept = [], []
    for start, values in blocks(12):
        photons, score = map(np.asarray, calibrate(**jax.device_put(values)))
        scores.append(score)
        kept.append(photons[score >= 300])
    score, kept = np.concatenate(scores), np.concatenate(kept)
    save(score=score, which=np.flatnonzero(score >= 300), kept=kept, powder=kept.sum(axis=0))
