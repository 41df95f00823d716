"""Plugin specs, hooks and discovery. No module in this package imports NumPy."""
