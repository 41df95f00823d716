"""Polylines and polygons as flat arrays, and algorithms that trace, smooth, fit, order and rasterise them."""
