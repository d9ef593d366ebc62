"""List a module's imports from its syntax tree."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

_CATCH_IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}
_NEVER_TRUE = {"TYPE_CHECKING", "typing.TYPE_CHECKING", "__name__ == '__main__'"}


class Import(NamedTuple):
    module: str  # With leading dots if it is relative.
    names: tuple[str, ...]  # What `from` takes of it.
    line: int
    certain: bool  # Whether it runs whenever the module is imported.


def list_imports(node: ast.AST, certain: bool = True) -> Iterator[Import]:
    """Leaves out those that never run in a worker, and those whose failure is provided for."""
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Import):
        yield from (Import(alias.name, (), node.lineno, certain) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        names = tuple(alias.name for alias in node.names if alias.name != "*")
        yield Import("." * node.level + (node.module or ""), names, node.lineno, certain)
    elif isinstance(node, ast.If) and ast.unparse(node.test) in _NEVER_TRUE:
        children = list(node.orelse)
    elif isinstance(node, ast.Try) and any(map(_survives_import_error, node.handlers)):
        children = [child for child in children if child not in node.body]
        certain = False
    elif isinstance(node, ast.With) and "suppress(" in ast.unparse(node.items[0]):
        children = []
    elif not isinstance(node, (ast.Module, ast.ClassDef, ast.Try, ast.With)):
        certain = False
    for child in children:
        if not isinstance(child, ast.expr):
            yield from list_imports(child, certain)


def _survives_import_error(handler: ast.ExceptHandler) -> bool:
    if isinstance(handler.body[-1], ast.Raise):
        return False
    return handler.type is None or any(
        isinstance(node, ast.Name) and node.id in _CATCH_IMPORT_ERRORS
        for node in ast.walk(handler.type)
    )
