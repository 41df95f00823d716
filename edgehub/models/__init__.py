"""What detectors and segmenters share: a base class, loading by name, and fingerprints."""
