"""Batch processing: runs a task on many images, stacks and videos, and writes the output files."""
