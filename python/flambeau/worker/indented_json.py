"""A faster way to get exactly the text of `json.dumps(value, indent=2)`.

Given an indent, `json` uses slow Python generators instead of its C encoder. Encoding even a tiny
result then costs more than all the rest of its batch.
"""

from __future__ import annotations

import json
from json.encoder import encode_basestring_ascii as quote
from math import isfinite
from typing import Any

from flambeau.files.plain_json import plain


def dumps(value: Any) -> str:
    """Arrays and tensors become lists. Raises `NotJson` for a value of any other unknown type."""
    try:
        return _text(value, "\n")
    except TypeError:  # It holds an array, or a key that is not a string.
        value = plain(value)
    except RecursionError:
        return json.dumps(value, indent=2)  # This names a cycle as the cause.
    try:
        return _text(value, "\n")
    except TypeError:
        return json.dumps(value, indent=2)  # This converts the keys.


def _text(value: Any, newline: str) -> str:
    """`newline` ends with the indent of the line on which `value` starts."""
    kind = type(value)
    if kind is str:
        return quote(value)
    if kind is int or (kind is float and isfinite(value)):
        return repr(value)
    if kind is bool:
        return "true" if value else "false"
    if value is None:
        return "null"
    inner = newline + "  "
    if kind is dict and value:
        members = [f"{quote(key)}: {_text(item, inner)}" for key, item in value.items()]
        return "{" + inner + f",{inner}".join(members) + newline + "}"
    if (kind is list or kind is tuple) and value:
        return "[" + inner + f",{inner}".join([_text(x, inner) for x in value]) + newline + "]"
    return json.dumps(value, indent=2).replace("\n", newline)
