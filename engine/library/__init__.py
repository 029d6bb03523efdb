"""The arrays and the `np.` and `mm.` names that a program sees, composed from ops.

Importing a module here registers its functions.
"""

from . import creation, elementwise, indexing, linalg, products, reductions, shapes, text

__all__ = [
    "creation",
    "elementwise",
    "indexing",
    "linalg",
    "products",
    "reductions",
    "shapes",
    "text",
]
