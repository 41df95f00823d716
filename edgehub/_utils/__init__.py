"""Utilities that depend on no image code: files, downloads, concurrency, logging and JIT compilation."""
