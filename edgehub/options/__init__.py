"""Option records, from which command-line flags, Python keywords, help texts and cache keys are derived.

No module of this package imports numpy.
"""
