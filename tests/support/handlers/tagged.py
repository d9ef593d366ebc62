"""Put each request's tag into everything that a reply has for itself."""


def handle(data, context):
    if data is None:
        return None
    tags = [bytes(row["body"]).decode() for row in data]
    for index, tag in enumerate(tags):
        context.set_response_content_type(index, f"application/x-{tag}")
        context.set_response_status(200, f"Tag {tag}", index)
        context.set_response_header(index, "x-tag", context.get_request_header(index, "x-tag"))
        context.set_response_header(index, "x-seen-id", context.get_request_id(index))
        context.set_response_header(index, "x-batch-size", str(len(data)))
    return tags
