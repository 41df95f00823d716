"""The detect, sketch and outline tasks, and the public Python functions that run them."""
