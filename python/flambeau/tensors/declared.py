"""The tensors that a model says it takes and gives, and the checks against them."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from flambeau.tensors.tensor import DATATYPES, InvalidTensor, shown


class Declared(NamedTuple):
    """One tensor. A size of -1 stands for any size, and None for any datatype or any shape."""

    datatype: str | None
    shape: Sequence[int] | None
    optional: bool = False  # Whether a request may leave this input out.

    def check(self, datatype: str, shape: Sequence[int]) -> None:
        if self.datatype not in (None, datatype):
            raise InvalidTensor(f"its datatype is {datatype}, but the model's is {self.datatype}")
        if self.shape is not None and (
            len(shape) != len(self.shape)
            or any(wanted not in (-1, size) for wanted, size in zip(self.shape, shape))
        ):
            raise InvalidTensor(
                f"its shape is {list(shape)}, but the model's is {list(self.shape)}"
            )


class Signature(NamedTuple):
    """A model's tensors by name. A side that is None was not declared, and is not checked."""

    inputs: dict[str, Declared] | None = None
    outputs: dict[str, Declared] | None = None

    def to_json(self, platform: str) -> bytes:
        """The model's metadata, which can list only tensors whose datatype and shape are known."""
        sides = {
            side: [
                {"name": name, "datatype": tensor.datatype, "shape": tensor.shape}
                for name, tensor in (tensors or {}).items()
                if tensor.datatype is not None and tensor.shape is not None
            ]
            for side, tensors in self._asdict().items()
        }
        return json.dumps({"platform": platform, **sides}).encode()


def read_signature(model_config: dict[str, Any]) -> Signature:
    """The `tensors` of a model's YAML."""
    sides = model_config.get("tensors")
    if sides is None:
        return Signature()
    if not isinstance(sides, dict) or not sides.keys() <= set(Signature._fields):
        raise ValueError("In the model's YAML, tensors may hold only inputs and outputs")
    return Signature(*(_read_side(side, sides.get(side)) for side in Signature._fields))


def check_known(kind: str, names: Collection[str], declared: Collection[str]) -> None:
    for name in names:
        if name not in declared:
            known = ", ".join(map(repr, declared)) or "none"
            raise InvalidTensor(f"there is no {kind} {shown(name)}; the model has {known}")


def check_present(kind: str, names: Collection[str], needed: Collection[str]) -> None:
    for name in needed:
        if name not in names:
            raise InvalidTensor(f"{kind} {shown(name)} is missing")


def _read_side(side: str, items: Any) -> dict[str, Declared] | None:
    if items is None:
        return None
    if isinstance(items, list) and all(map(_is_tensor, items)):
        tensors = {item["name"]: Declared(item["datatype"], item["shape"]) for item in items}
        if len(tensors) == len(items):
            return tensors
    raise ValueError(
        f"In the model's YAML, tensors.{side} must be a list like "
        "[{name: x, datatype: FP32, shape: [-1, 3]}], with each name once"
    )


def _is_tensor(item: Any) -> bool:
    return (
        isinstance(item, dict)
        and isinstance(item.get("name"), str)
        and item.get("datatype") in DATATYPES
        and isinstance(item.get("shape"), list)
        and all(type(size) is int and size >= -1 for size in item["shape"])
    )
