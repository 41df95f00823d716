"""File input and output: image decoding and encoding, georeferencing, tables and the overwrite policy."""
