"""The translation page in Chromium, served by the real server."""
