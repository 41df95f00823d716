"""Vectorisation of flat artwork: colour labelling and subpixel boundary recovery."""
