"""Optional parts for handlers."""
