"""Read and write arrays as JSON, CSV and NPY, for a script with no input_fn or output_fn."""

from __future__ import annotations

import io
import json
from typing import TYPE_CHECKING, Any

from flambeau.errors import PredictionException

if TYPE_CHECKING:
    from numpy.typing import NDArray

JSON = "application/json"
CSV = "text/csv"
NPY = "application/x-npy"
_KNOWN = (JSON, CSV, NPY)
_KNOWN_TEXT = f"{JSON}, {CSV} or {NPY}"


def decode(body: str | bytearray, content_type: str | None) -> NDArray[Any]:
    """Text becomes float32, and NPY keeps its type."""
    import numpy as np

    kind = _media_type(content_type or "")
    if kind not in _KNOWN:
        raise PredictionException(f"Content-Type must be {_KNOWN_TEXT} without an input_fn", 415)
    data = body.encode() if isinstance(body, str) else bytes(body)
    try:
        if not data.strip():
            raise ValueError("it is empty")
        if kind == NPY:  # Refuse pickles, since a request must not be able to run code.
            array: NDArray[Any] = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
            if array.dtype.kind not in "biufc":
                raise ValueError(f"its type is {array.dtype}")
            return array.astype(array.dtype.newbyteorder("="), copy=False)
        if kind == CSV:
            return np.loadtxt(data.decode("utf-8-sig").splitlines(), np.float32, delimiter=",")
        return np.array(json.loads(data), np.float32)
    # MemoryError is here because a short NPY body can claim a shape of any size.
    except (ValueError, TypeError, OverflowError, RecursionError, MemoryError) as error:
        message = f"The body is not an array of numbers in {kind}: {str(error)[:200]}"
        raise PredictionException(message, 400) from error


def encode(prediction: Any, accept: str) -> tuple[str | bytes, str]:
    """The body and its content type, which is the first in `accept` that we can write."""
    offers = (_media_type(offer) for offer in accept.split(","))
    kind = next((offer for offer in offers if offer in (*_KNOWN, "*/*")), None)
    if kind is None:
        raise PredictionException(f"Accept must allow {_KNOWN_TEXT} without an output_fn", 406)
    if kind in (JSON, "*/*"):
        return json.dumps(prediction, default=_as_list), JSON
    import numpy as np

    array = np.asarray(prediction.tolist() if hasattr(prediction, "detach") else prediction)
    body = io.BytesIO()
    if kind == NPY:
        np.save(body, array)
    else:
        np.savetxt(body, np.atleast_1d(array), fmt="%s", delimiter=",", encoding="utf-8")
    return body.getvalue(), kind


def _media_type(header: str) -> str:
    return header.partition(";")[0].strip().lower()


def _as_list(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"a {type(value).__name__} cannot be written as JSON; define output_fn")
    return value.tolist()
