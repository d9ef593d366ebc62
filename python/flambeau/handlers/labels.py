"""Name a classifier's outputs."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any

from flambeau.files.model_files import read_json

logger = logging.getLogger(__name__)


def load_label_mapping(mapping_file_path: str | os.PathLike[str]) -> dict[str, str] | None:
    """Read an `index_to_name.json`. Without the file, classes go by their numbers."""
    name = os.path.basename(mapping_file_path)
    if not os.path.isfile(mapping_file_path):
        logger.warning("There is no %s, so classes will have numbers instead of names", name)
        return None
    entries = read_json(mapping_file_path)
    if not isinstance(entries, dict):
        raise ValueError(f'{name} must hold a JSON object, such as {{"0": "cat"}}')
    if isinstance(entries.get("object_type_names"), list):
        entries = dict(enumerate(entries["object_type_names"]))
    mapping = {}
    for index, entry in entries.items():
        label = entry[-1] if isinstance(entry, list) and entry else entry
        if not isinstance(label, str):
            raise ValueError(f"the label of class {index} in {name} is not a string")
        mapping[str(index)] = label
    return mapping


def label_of(index: object, mapping: Mapping[str, str] | None) -> str:
    return str(index) if mapping is None else mapping[str(index)]


def map_class_to_label(
    probs: Sequence[Sequence[Any]],
    mapping: Mapping[str, str] | None = None,
    lbl_classes: Sequence[Sequence[Any]] | None = None,
) -> list[dict[str, Any]]:
    """Make each row of values into `{label: value}`. `lbl_classes` gives each value's class."""
    classes = [range(len(row)) for row in probs] if lbl_classes is None else lbl_classes
    return [
        {label_of(index, mapping): value for index, value in zip(row_classes, row)}
        for row_classes, row in zip(classes, probs)
    ]
