"""Recognise the JPEG files that a GPU's decoder can be trusted with.

That decoder misses some faults that Pillow reports, and it gets unusual colour spaces wrong.
"""

from __future__ import annotations

import io
import re

from PIL import Image, JpegImagePlugin

_PIXELS_MAX = 2**24  # Resizing takes 12 bytes of the device's memory for each pixel.
_ASPECT_RATIO_MAX = 10
_SIDE_MIN = 16
_SEGMENTS_MAX = 256
_START, _END = b"\xff\xd8", b"\xff\xd9"
_SCAN = 0xDA
# The segments of a plain file: a baseline frame, its tables, its restart interval, comments and
# application data.
_PLAIN_SEGMENTS = {0xC0, 0xC4, 0xDB, 0xDD, 0xFE, *range(0xE0, 0xF0), _SCAN}
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7]")  # Any marker but an escaped 0xFF or a restart


def is_plain_jpeg(data: bytes | bytearray) -> bool:
    """Whether it is a whole baseline JPEG, grey or YCbCr, of a usual size, that Pillow accepts."""
    header_size = _header_size(data)
    marker = _MARKER.search(data, header_size) if header_size else None
    if marker is None or marker[0] != _END:
        return False
    try:
        # Decode the header alone. libjpeg still checks every table, and with no pixel data that is
        # quick.
        with Image.open(io.BytesIO(data[:header_size] + _END), formats=["JPEG"]) as image:
            if not (_has_usual_size(*image.size) and _has_usual_colours(image)):
                return False
            image.draft("L", (1, 1))
            image.load()
    except Exception:  # Pillow will then decode the whole file, and its error gives the 400.
        return False
    return True


def _header_size(data: bytes | bytearray) -> int:
    """Where the first scan's data starts, or 0 if anything before that is unusual."""
    if not data.startswith(_START):
        return 0
    at = len(_START)
    for _ in range(_SEGMENTS_MAX):
        if at + 4 > len(data) or data[at] != 0xFF or data[at + 1] not in _PLAIN_SEGMENTS:
            break
        kind = data[at + 1]
        at += 2 + int.from_bytes(data[at + 2 : at + 4], "big")
        if kind == _SCAN:
            return at
    return 0


def _has_usual_size(width: int, height: int) -> bool:
    short, long = sorted((width, height))
    return short >= _SIDE_MIN and long <= _ASPECT_RATIO_MAX * short and short * long <= _PIXELS_MAX


def _has_usual_colours(image: Image.Image) -> bool:
    if image.mode != "RGB":
        return image.mode == "L"
    channels = bytes(layer[0] for layer in getattr(image, "layer", ()))
    is_ycbcr = channels != b"RGB" and image.info.get("adobe_transform", 1) == 1
    return is_ycbcr and JpegImagePlugin.get_sampling(image) != -1
