"""Fits polylines with straight segments, circular arcs and cubic Bézier curves. See `pipeline.fit_segments`.

This is the path simplification for vector output, in place of Douglas-Peucker.
Points are complex numbers, and each run is scaled so that its tolerance is 1.
"""
