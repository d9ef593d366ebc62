"""Answer each request with its own body."""


def handle(data, context):
    if data is None:
        return None
    return [row["body"] for row in data]
