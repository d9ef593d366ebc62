"""Flambeau's handler in the tensor cases. Its model sets `serviceEnvelope: tensors`."""


def handle(data, context):
    return data and [{"y": row["x"] * 2} for row in data]
