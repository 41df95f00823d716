"""The built-in file formats: one writer per module, registered through the `edgehub_formats` hook."""
