"""The smallest handler: each request gets its own input back."""


def handle(data, context):
    if data is None:  # The one call at load, where a real handler would read its model.
        return None
    return [row.get("data") or row.get("body") or "" for row in data]
