"""Runs detectors and saved edge maps through the benchmark, and stores and formats the results."""
