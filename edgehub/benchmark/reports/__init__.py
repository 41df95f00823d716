"""Tables, figures and HTML pages of benchmark results."""
