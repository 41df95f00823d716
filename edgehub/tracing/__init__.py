"""The tracer, which converts edge maps to subpixel polylines."""
