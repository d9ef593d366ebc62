"""Package a model's files as an archive. See docs/packaging.md."""
