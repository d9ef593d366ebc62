"""Find out which tensors a saved torch program takes and gives, and how to call it with them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree

from flambeau.errors import PredictionException
from flambeau.tensors.declared import Declared, Signature
from flambeau.tensors.inferring import array_datatype

#: Turns a request's named tensors into the model's positional and keyword arguments.
Arguments = Callable[[dict[str, Any]], tuple[Sequence[Any], Mapping[str, Any]]]


class Program(NamedTuple):
    signature: Signature
    arguments: Arguments


def read_program(model: Any, declared: Signature, is_package: bool) -> Program:
    """`declared` is from the model's YAML, and takes the place of what the model itself says."""
    if not is_package:
        found = _read_torchscript(model)
    elif hasattr(model, "graph"):
        found = _read_exported(model, list(declared.outputs or ()))
    elif declared.inputs is not None:
        names = list(declared.inputs)
        found = Program(declared, lambda inputs: ([inputs[name] for name in names], {}))
    else:
        raise ValueError(
            "A model compiled by AOTInductor neither describes nor checks its inputs. Declare "
            "them in order, as tensors.inputs in a model-config.yaml beside the model"
        )
    own = found.signature.inputs or {}
    needed = {name for name, tensor in own.items() if not tensor.optional}
    if declared.inputs is not None and not needed <= declared.inputs.keys() <= own.keys():
        raise ValueError(
            f"The model's YAML declares the inputs {list(declared.inputs)}, "
            f"but the model takes {list(own)}"
        )
    signature = Signature(declared.inputs or own, declared.outputs or found.signature.outputs)
    return Program(signature, found.arguments)


def name_outputs(output: Any, declared_names: Sequence[str]) -> dict[str, Any]:
    """A model's result as a flat dict. The outputs that have no key are named by their position."""
    named = {}
    for position, (keys, value) in enumerate(_leaves(output, ())):
        if keys and isinstance(keys[0], str):
            name = ".".join(map(str, keys))
        elif position < len(declared_names):
            name = declared_names[position]
        else:
            name = f"output_{position}"
        if name in named:
            raise PredictionException(f"The model has two outputs named {name!r}", 500)
        named[name] = value
    return named


def _leaves(value: Any, keys: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _leaves(item, (*keys, str(key)))
    elif isinstance(value, (list, tuple)):
        for key, item in zip(getattr(value, "_fields", range(len(value))), value):
            yield from _leaves(item, (*keys, key))
    elif value is not None:
        yield keys, value


def _read_torchscript(model: Any) -> Program:
    """TorchScript knows the names of its arguments, but not their datatypes or shapes."""
    inputs = {}
    for argument in model.forward.schema.arguments[1:]:
        if str(argument.type) in ("Tensor", "Optional[Tensor]"):
            inputs[argument.name] = Declared(None, None, argument.has_default_value())
        elif not argument.has_default_value():
            raise _not_a_tensor(argument.name, argument.type)
    order = [argument.name for argument in model.forward.schema.arguments[1:]]

    def arguments(tensors: dict[str, Any]) -> tuple[Sequence[Any], Mapping[str, Any]]:
        leading = order[: len(tensors)]
        if tensors.keys() == set(leading):
            return [tensors[name] for name in leading], {}
        return (), tensors

    return Program(Signature(inputs), arguments)


def _read_exported(model: Any, output_names: Sequence[str]) -> Program:
    nodes = list(model.graph.nodes)
    # An argument that was not a tensor when the model was exported keeps the value that it had.
    found = {node.name: node.meta.get("val") for node in nodes if node.op == "placeholder"}
    examples = dict(zip(_argument_names(model, list(found)), found.values()))
    inputs = {}
    for name, example in examples.items():
        if isinstance(example, torch.Tensor):
            inputs[name] = _declared(name, example)
        elif isinstance(example, (torch.SymInt, torch.SymFloat, torch.SymBool)):
            raise _not_a_tensor(name, "a dynamic number")
    in_spec = model._in_spec

    def arguments(tensors: dict[str, Any]) -> Any:
        flat = [tensors.get(name, example) for name, example in examples.items()]
        return pytree.tree_unflatten(flat, in_spec)

    results = [x.meta.get("val") if isinstance(x, torch.fx.Node) else x for x in nodes[-1].args[0]]
    named = name_outputs(pytree.tree_unflatten(results, model._out_spec), output_names)
    is_known = all(isinstance(x, torch.Tensor) for x in named.values())
    outputs = {name: _declared(name, x) for name, x in named.items()} if is_known else None
    return Program(Signature(inputs, outputs), arguments)


def _argument_names(model: Any, node_names: list[str]) -> list[str]:
    """The graph's inputs, named as in `forward`. The graph has `input_1` for `input`, for example.

    A tensor inside a list or a dict has no argument of its own, and keeps its node's name.
    """
    args, kwargs = pytree.tree_unflatten(node_names, model._in_spec)
    arguments = [*zip(inspect.signature(model.forward).parameters, args), *kwargs.items()]
    own = {node: name for name, node in arguments if isinstance(node, str)}
    return [own.get(node, node) for node in node_names]


def _declared(name: str, example: torch.Tensor) -> Declared:
    datatype = array_datatype(example)
    if datatype is None:
        raise ValueError(f"The protocol has no datatype for {name}, which is {example.dtype}")
    return Declared(datatype, [_size(size) for size in example.shape])


def _size(size: Any) -> int:
    if isinstance(size, int):
        return size
    return int(size.node.expr) if size.node.expr.is_number else -1


def _not_a_tensor(name: str, kind: object) -> ValueError:
    return ValueError(
        f"The model's argument {name} is {kind}, not a tensor. Serve it with a handler.py"
    )
