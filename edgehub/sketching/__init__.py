"""Line drawings from an image and its edge map.

Lengths are in pixels at the working size, where the pen is `rendering.PEN_WIDTH` pixels wide. Edge strengths
are in multiples of the detector's threshold.
"""
