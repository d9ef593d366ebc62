"""Move a torch model onto a faster engine while it serves. See docs/acceleration.md."""
