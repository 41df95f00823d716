"""Segmentation of an image into labelled regions, and their conversion to closed shapes."""
