"""The arrays and `np.` names that a program sees, composed from ops."""
