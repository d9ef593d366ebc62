"""Echo each batch once the test's `Gate` lets it through."""

import contextlib
import json
import os
import socket


def handle(data, context):
    if data is None:
        return None
    bodies = [bytes(row["body"]).decode() for row in data]
    # A gate that is open refuses the connection.
    with socket.socket(socket.AF_UNIX) as gate, contextlib.suppress(ConnectionError):
        gate.connect(context.model_yaml_config["gate"])
        gate.sendall(json.dumps([bodies, os.getpid()]).encode() + b"\n")
        gate.recv(1)
    return bodies
