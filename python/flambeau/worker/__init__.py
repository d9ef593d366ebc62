"""The process that runs one model for the server. See docs/worker-protocol.md."""
