"""Answer each request with a JSON account of what the handler was given."""

import os


class Mirror:
    def initialize(self, context):
        self.version = context.manifest["model"]["modelVersion"]

    def handle(self, data, context):
        return [
            {
                "parameters": {name: show(value) for name, value in row.items()},
                "headers": context.get_all_request_header(index),
                "request_id": context.get_request_id(index),
                "model": context.model_name,
                "version": self.version,
                "pid": os.getpid(),
            }
            for index, row in enumerate(data)
        ]


def show(value):
    """Keep bytes apart from the text and JSON that the worker decoded."""
    if isinstance(value, (bytes, bytearray)):
        return {"bytes": value.decode("latin-1")}
    return value
