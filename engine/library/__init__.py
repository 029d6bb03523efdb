"""The arrays and the `np.` and `mm.` names that a program sees, composed from ops.

Importing a module here registers its functions.
"""

from . import (  # noqa: F401
    counting,
    creation,
    elementwise,
    fourier,
    groups,
    indexing,
    linalg,
    neighbours,
    order,
    pairs,
    products,
    quantiles,
    randomness,
    reductions,
    scans,
    selection,
    shapes,
    special,
    tall,
    text,
)
