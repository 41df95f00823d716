"""The `Detector` base class, and the loading and running of detectors."""
