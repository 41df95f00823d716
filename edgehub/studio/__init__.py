"""The local web application of `edgehub studio`: a thin server over the tasks, and its static files."""
