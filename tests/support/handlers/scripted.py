"""Do what each request's JSON body says, to produce any reply or failure on demand."""

import json
import os
import threading

from ts.utils.util import PredictionException


def handle(data, context):
    if data is None:
        return None
    results = []
    for index, row in enumerate(data):
        script = json.loads(row["body"])
        if "print" in script:
            print(script["print"], flush=True)
        if "status" in script:
            context.set_response_status(script["status"], script.get("reason", ""), index)
        if "content_type" in script:
            context.set_response_content_type(index, script["content_type"])
        for name, value in script.get("headers", {}).items():
            context.set_response_header(index, name, value)
        match script.get("fail"):
            case "raise":
                raise ZeroDivisionError("private words of the exception")
            case "reject":
                raise PredictionException("Rejected by the handler", script["code"])
            case "memory":
                raise MemoryError
            case "exit":
                os._exit(3)
            case "hang":
                threading.Event().wait()
            case "not a list":
                return "text"
            case "wrong length":
                return ["extra"] * (len(data) + 1)
            case "unserialisable":
                script["result"] = object()
        results.append(b"x" * script["size"] if "size" in script else script.get("result", "ok"))
    return results
