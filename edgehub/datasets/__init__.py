"""Datasets of images and their annotations. Importing this package imports no array library."""
