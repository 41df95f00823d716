"""Video decoding and encoding with PyAV, and the transfer of audio streams to the output."""
