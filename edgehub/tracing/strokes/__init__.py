"""Centreline tracing of pen strokes. See docs/ink.md."""
