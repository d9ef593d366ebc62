"""Follow the imports of a model's Python files without running any of them.

A worker uses this to choose the libraries that it loads ahead of the model, and `flambeau check`
uses it to find the imports that will fail.
"""

from __future__ import annotations

import ast
import importlib.util
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from typing import NamedTuple

_CATCH_IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}


class Import(NamedTuple):
    """One import that the model makes."""

    module: str
    names: tuple[str, ...] = ()  # The names after `from module import`.
    place: str = ""  # Where it is written, such as "handler.py:3".
    certain: bool = True  # Whether it runs whenever the model loads.
    guarded: bool = False  # Whether the code survives its failure, or never runs it in a worker.
    problem: str | None = None  # Why it will fail, if the model's own files show that.


def locate_handler(model_dir: str, handler: str) -> tuple[str, list[str]]:
    """The module of the handler `[folder/]module[.py][:entry]`, and the folders to look in.

    The handler's folder counts only if the string also names an entry.
    """
    path, colon, _ = handler.partition(":")
    folder, file = os.path.split(path)
    first = [os.path.join(model_dir, folder)] if folder and colon else []
    return file.removesuffix(".py"), [*first, model_dir]


class ImportScan:
    """Reads the model's own modules, which are those in `folders`, and no installed package."""

    def __init__(
        self,
        model_dir: str,
        folders: Sequence[str],
        *,
        dependency_path: Sequence[str] = (),
        follow_guarded: bool = False,
        file_bytes_max: int = sys.maxsize,
    ) -> None:
        """`dependency_path` has the folders of installed packages that `sys.path` lacks.

        Of a file above `file_bytes_max`, only that much is kept and its imports are not followed.
        """
        #: The contents of each file that has been read, by its path.
        self.sources: dict[str, bytes] = {}
        self._model_dir = model_dir
        self._folders = list(folders)
        self._dependency_path = list(dependency_path)
        self._follow_guarded = follow_guarded
        self._file_bytes_max = file_bytes_max
        self._was_certain: dict[str, bool] = {}  # For each file, whether its import was certain.

    def is_own(self, module: str) -> bool:
        top = module.partition(".")[0]
        # A worker always uses Flambeau's `ts`, even if the model bundles TorchServe's.
        spec = None if top == "ts" else _find(top, self._folders)
        if spec is None or spec.has_location:
            return spec is not None
        # A folder with no __init__.py loses to an installed package of the same name. In a worker
        # the model is on `sys.path`, so the package that is found may be this very folder.
        installed = self._find_installed(top)
        return installed is None or not set(_subfolders(spec)).isdisjoint(_subfolders(installed))

    def is_installed(self, module: str) -> bool:
        top = module.partition(".")[0]
        return top in sys.modules or self._find_installed(top) is not None

    def follow(self, start: Import) -> Iterator[Import]:
        """The imports that `start` leads to which leave the model's files, or have a `problem`.

        They come in the order in which Python would run them.
        """
        stack = [iter([start])]  # Not recursion, since a chain of imports can be very long.
        while stack:
            found = next(stack[-1], None)
            if found is None:
                stack.pop()
            elif found.problem is None and self.is_own(found.module):
                stack.append(self._enter(found))
            else:
                yield found

    def _find_installed(self, top: str) -> ModuleSpec | None:
        if top in sys.modules:  # `find_spec` raises for a loaded module that has no spec.
            return getattr(sys.modules[top], "__spec__", None)
        return (_find(top, self._dependency_path) or importlib.util.find_spec(top)) if top else None

    def _enter(self, statement: Import) -> Iterator[Import]:
        """The imports in each file that `statement` runs: its packages, and then its module."""
        folders, name = self._folders, ""
        for part in statement.module.split("."):
            name = f"{name}.{part}".lstrip(".")
            spec = _find(part, folders)
            if spec is None:
                yield statement._replace(problem=f"no module named {name}")
                return
            yield from self._read(spec, name, statement.certain)
            folders = _subfolders(spec)
        for part in statement.names:
            if spec := _find(part, folders):
                yield from self._read(spec, f"{name}.{part}", statement.certain)

    def _read(self, spec: ModuleSpec, name: str, certain: bool) -> Iterator[Import]:
        """A file is read a second time only if its import has turned out to be certain."""
        file = spec.origin or ""
        if not file.endswith(".py") or self._was_certain.get(file) in (True, certain):
            return
        self._was_certain[file] = certain
        shown = os.path.relpath(file, self._model_dir)
        try:
            with open(file, "rb") as source, warnings.catch_warnings():
                warnings.simplefilter("ignore")  # The real import will give the parser's warnings.
                size = os.fstat(source.fileno()).st_size
                self.sources[file] = source.read(min(size, self._file_bytes_max))
                if size > self._file_bytes_max:
                    return
                tree = ast.parse(self.sources[file], shown)
        except (SyntaxError, ValueError, OSError, RecursionError, MemoryError) as error:
            yield Import(name, (), shown, certain, problem=f"{type(error).__name__}: {error}")
            return
        package = name if spec.submodule_search_locations is not None else name.rpartition(".")[0]
        for statement in _list_imports(tree, shown, certain):
            if self._follow_guarded or not statement.guarded:
                yield _absolute(statement, package)


def _find(name: str, folders: list[str]) -> ModuleSpec | None:
    return PathFinder.find_spec(name, folders) if name and folders else None


def _subfolders(spec: ModuleSpec) -> list[str]:
    return list(spec.submodule_search_locations or ())


def _absolute(statement: Import, package: str) -> Import:
    try:
        return statement._replace(module=importlib.util.resolve_name(statement.module, package))
    except ImportError:
        problem = "a relative import, but the module is imported outside any package"
        return statement._replace(problem=problem)


def _list_imports(tree: ast.AST, file: str, certain: bool) -> Iterator[Import]:
    """The import statements of a file. A relative one's module keeps its leading dots."""
    stack = [(tree, certain, False)]  # Not recursion, since each `elif` nests one level deeper.
    while stack:
        node, certain, guarded = stack.pop()
        guarded_children: set[ast.AST] = set()
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield Import(alias.name, (), f"{file}:{node.lineno}", certain, guarded)
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            names = tuple(alias.name for alias in node.names if alias.name != "*")
            yield Import(module, names, f"{file}:{node.lineno}", certain, guarded)
        elif isinstance(node, ast.If) and _is_never_true(node.test):
            guarded_children = set(node.body)
        elif isinstance(node, ast.Try) and any(map(_survives_import_error, node.handlers)):
            guarded_children, certain = set(node.body), False
        elif isinstance(node, ast.With) and _is_suppress(node.items[0].context_expr):
            guarded_children = set(node.body)
        elif not isinstance(node, (ast.Module, ast.ClassDef, ast.Try, ast.With)):
            certain = False
        stack += [
            (child, False, True) if child in guarded_children else (child, certain, guarded)
            for child in reversed(list(ast.iter_child_nodes(node)))
            if not isinstance(child, ast.expr)
        ]


def _last_name(node: ast.expr) -> str | None:
    """`name` for both `name` and `module.name`."""
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", None)


def _is_never_true(test: ast.expr) -> bool:
    """Whether the test is `TYPE_CHECKING` or `__name__ == "__main__"`."""
    if not isinstance(test, ast.Compare):
        return _last_name(test) == "TYPE_CHECKING"
    is_main = getattr(test.comparators[0], "value", None) == "__main__"
    return _last_name(test.left) == "__name__" and isinstance(test.ops[0], ast.Eq) and is_main


def _is_suppress(manager: ast.expr) -> bool:
    return isinstance(manager, ast.Call) and _last_name(manager.func) == "suppress"


def _survives_import_error(handler: ast.ExceptHandler) -> bool:
    if isinstance(handler.body[-1], ast.Raise):
        return False
    return handler.type is None or any(
        isinstance(node, ast.Name) and node.id in _CATCH_IMPORT_ERRORS
        for node in ast.walk(handler.type)
    )
