about: Speeds, kinetic energy and the centre of mass from arrays whose last axis is 3.
plan:
  inputs: {position: "position.h5:/data", velocity: "velocity.h5:/data", mass: "mass.h5:/data"}
  program: |
    squared = np.sum(velocity**2, axis=1)
    speed = np.sqrt(squared).astype(np.float32)
    energy = 0.5 * np.sum(mass * squared)
    centre = np.sum(mass[:, None] * position, axis=0) / mass.sum()
  outputs: {speed: "out.h5:/speed", energy: "out.h5:/energy", centre: "out.h5:/centre"}
data:
  n: {small: 100003, default: 30000000}
  block: |
    position = rng.uniform(0, 100, (rows, 3))
    velocity = rng.normal(size=(rows, 3))
    mass = rng.uniform(1, 2, rows)
peers:
  numpy: |
    energy = moment = total = 0
    for start, values in blocks(100_000):
        position, velocity, mass = values.values()
        squared = np.einsum("ij,ij->i", velocity, velocity)
        put(start, speed=np.sqrt(squared).astype("f4"))
        energy, moment, total = energy + mass @ squared, moment + mass @ position, total + mass.sum()
    save(energy=energy / 2, centre=moment / total)
  dask: run(500_000)
  jax: |
    energy = moment = total = 0
    for start, values in blocks(500_000):
        part, mass = program(**values), values["mass"].sum()
        put(start, speed=part["speed"])
        energy += float(part["energy"])
        moment, total = moment + mass * np.asarray(part["centre"]), total + mass
    save(energy=energy, centre=moment / total)
