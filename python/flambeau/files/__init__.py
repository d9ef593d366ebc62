"""Read a model's files: its manifest, its YAML and the imports of its code."""
