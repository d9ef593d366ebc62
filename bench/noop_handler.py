"""The handler that every server runs in the no-op case."""

import logging

# TorchServe's worker logs two lines a request, and its server parses them even with logging off.
logging.disable()


def handle(data, context):
    if data is None:
        return None
    return [row["body"] for row in data]
