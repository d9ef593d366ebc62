"""`flambeau status`: a running server's models, workers and load, in a terminal."""
