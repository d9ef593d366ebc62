"""A script for TorchServe's Python. Prints, as JSON, the public names of each of its modules.

A name counts if it comes from TorchServe: a class, function or module of its own, or a plain
value. A class's members are listed as `Class.member`, in the module that defines the class.
"""

import contextlib
import importlib
import importlib.machinery
import inspect
import json
import pkgutil
import sys
from unittest.mock import MagicMock

PACKAGES = ("ts", "model_archiver", "workflow_archiver")
# The oracle lacks these libraries. Mocks take their place, so that their users can be imported.
ABSENT = ("deepspeed", "nvidia.dali", "pippy", "requests", "tensorrt_llm", "vllm")


class MockFinder:
    def find_spec(self, name, path, target=None):
        if any(f"{name}.".startswith(f"{absent}.") for absent in ABSENT):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def create_module(self, spec):
        return MagicMock(__path__=[], __spec__=spec)

    def exec_module(self, module):
        pass


def is_from_torchserve(module, name, value):
    if isinstance(value, MagicMock):
        return False
    if inspect.ismodule(value):  # Its submodules have entries of their own.
        package, dot, _ = value.__name__.partition(".")
        return dot and package in PACKAGES and value.__name__ != f"{module.__name__}.{name}"
    return not callable(value) or getattr(value, "__module__", "").partition(".")[0] in PACKAGES


def members_of(cls):
    """Leaves out properties and fields, which another class may have only on its instances."""
    fields = getattr(cls, "__dataclass_fields__", ())
    for name, value in sorted(vars(cls).items()):
        if not (name.startswith("_") or name in fields or isinstance(value, property)):
            yield name


def names_of(module):
    for name in dir(module):
        value = getattr(module, name)
        is_public = name == "__version__" or not name.startswith("_")
        if is_public and is_from_torchserve(module, name, value):
            yield name
            if inspect.isclass(value) and value.__module__ == module.__name__:
                yield from (f"{name}.{member}" for member in members_of(value))


def list_names():
    sys.meta_path.append(MockFinder())
    found = {}
    for package in map(importlib.import_module, PACKAGES):
        found[package.__name__] = list(names_of(package))
        for _, name, _ in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            is_test = name.rpartition(".")[2].startswith(("test_", "conftest"))
            if not is_test or name.endswith(".test_utils"):
                found[name] = list(names_of(importlib.import_module(name)))
    return {module: " ".join(names) for module, names in found.items()}


if __name__ == "__main__":
    with contextlib.redirect_stdout(sys.stderr):
        names = list_names()
    print(json.dumps(names))
