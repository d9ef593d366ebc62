"""Find the imports that will fail, without running any of the model's code.

The model's own modules are parsed, and followed. Of an installed package only the top is looked
for. TorchServe's names are our own code, so those are really imported.
"""

from __future__ import annotations

import ast
import contextlib
import importlib
import importlib.util
import os
import subprocess
import sys
from importlib.machinery import ModuleSpec, PathFinder

from flambeau import extras
from flambeau.commands.check.inspection import Model
from flambeau.commands.check.libraries import list_needs
from flambeau.commands.check.report import Report, Verdict
from flambeau.commands.check.statements import Import, list_imports
from flambeau.files.model_files import manifest_field, read_manifest


def check_imports(model: Model, report: Report) -> None:
    scan = _Scan(model)
    if not model.native:
        scan.follow_handler()
    for text, certain in scan.problems.items():
        if certain:
            report.add(Verdict.FAILS, text)
        else:
            report.add(Verdict.WARNING, f"{text} (if that line runs)")
    passed = not scan.problems
    for need in list_needs(model, scan.our_modules, scan.has_own_handler()):
        if missing := [module for module in need.modules if not scan.can_import(module)]:
            lacking = f"{need.subject} {', '.join(missing)}, which this Python lacks"
            report.add(need.verdict, f"{lacking}: {extras.pip_line(need.extra)}")
            passed = passed and need.verdict is Verdict.NOTE
    if passed:
        report.add(Verdict.OK, f"handler {model.handler}, and its imports")


class _Scan:
    def __init__(self, model: Model) -> None:
        self.problems: dict[str, bool] = {}  # To whether it is certain.
        self.our_modules: set[str] = set()  # The names under `ts` that it imports.
        self._model = model
        self._read: dict[str, bool] = {}
        path, colon, _ = model.handler.partition(":")
        self._handler = path.rpartition("/")[2].removesuffix(".py")
        folders = [os.path.dirname(path)] if colon else []
        self._own = [os.path.join(model.directory, folder) for folder in (*folders, "")]
        self._dependencies = _dependency_path(model)

    def follow_handler(self) -> None:
        name = self._handler
        if self._is_own(name) or self._is_installed(name):
            problem = self._follow(name, (), certain=True)
        elif _is_built_in(name):
            problem = self._import_ours(f"ts.torch_handler.{name}", ())
        else:
            problem = "it is neither in the model's folder nor built in"
        if problem is not None:
            self.problems[f"handler {self._model.handler}: {problem}"] = True
        try:
            model_file = manifest_field(read_manifest(self._model.directory), "modelFile")
        except ValueError as error:  # The server's parser is more lenient than the worker's.
            self.problems[str(error)] = True
            return
        if isinstance(model_file, str) and model_file.endswith(".py"):
            # Only the built-in handlers are sure to import it.
            certain = not self._is_own(name)
            if problem := self._follow(model_file.removesuffix(".py"), (), certain):
                self.problems[f"modelFile {model_file}: {problem}"] = certain

    def has_own_handler(self) -> bool:
        return self._is_own(self._handler)

    def can_import(self, module: str) -> bool:
        return self._is_own(module) or self._is_installed(module)

    def _is_own(self, module: str) -> bool:
        top = module.partition(".")[0]
        spec = None if top == "ts" else PathFinder.find_spec(top, self._own)
        # A folder with no __init__.py yields to an installed package of its name.
        return spec is not None and (spec.has_location or not self._is_installed(top))

    def _is_installed(self, module: str) -> bool:
        top = module.partition(".")[0]
        return top in sys.modules or bool(
            top and (PathFinder.find_spec(top, self._dependencies) or importlib.util.find_spec(top))
        )

    def _follow(self, module: str, names: tuple[str, ...], certain: bool) -> str | None:
        """What is wrong with this import itself. Problems further in are recorded."""
        top = module.partition(".")[0]
        if top == "ts":
            return self._import_ours(module, names)
        if not self._is_own(module):
            return None if self._is_installed(module) else _advise(f"no module named {top}", top)
        path, name = self._own, ""
        for part in module.split("."):
            name = f"{name}.{part}".lstrip(".")
            spec = _find(part, path)
            if spec is None:
                return f"no module named {name}"
            self._read_module(spec, name, certain)
            path = list(spec.submodule_search_locations or ())
        for part in names:
            if spec := _find(part, path):
                self._read_module(spec, f"{name}.{part}", certain)
        return None

    def _read_module(self, spec: ModuleSpec, name: str, certain: bool) -> None:
        file = spec.origin or ""
        if not file.endswith(".py") or self._read.get(file) in (True, certain):
            return
        self._read[file] = certain
        shown = os.path.relpath(file, self._model.directory)
        try:
            with open(file, "rb") as source:
                tree = ast.parse(source.read(), shown)
        except (SyntaxError, ValueError, OSError, RecursionError) as error:
            self.problems[f"{shown}: {type(error).__name__}: {error}"] = certain
            return
        package = name if spec.submodule_search_locations is not None else name.rpartition(".")[0]
        for statement in list_imports(tree):
            sure = certain and statement.certain
            if problem := self._follow_statement(statement, package, sure):
                self.problems[f"{shown}:{statement.line}: {problem}"] = sure

    def _follow_statement(self, statement: Import, package: str, certain: bool) -> str | None:
        try:
            module = importlib.util.resolve_name(statement.module, package)
        except ImportError:
            return "a relative import, but the module is imported outside any package"
        return self._follow(module, statement.names, certain)

    def _import_ours(self, module: str, names: tuple[str, ...]) -> str | None:
        self.our_modules.update([module], (f"{module}.{name}" for name in names))
        try:
            with contextlib.redirect_stdout(sys.stderr):
                imported = __import__(module, fromlist=names)
                missing = [name for name in names if not hasattr(imported, name)]
        except ModuleNotFoundError as error:
            lacking = error.name or ""
            if lacking.partition(".")[0] == "ts":
                return f"Flambeau does not provide {module}"
            if PathFinder.find_spec(lacking.partition(".")[0], self._own + self._dependencies):
                return None  # The worker will have it, though this process does not.
            return _advise(f"{module} needs {lacking}, which is not installed", lacking)
        except Exception as error:
            return f"{module}: {error}"
        return f"Flambeau's {module} has no {', '.join(missing)}" if missing else None


def _advise(problem: str, module: str) -> str:
    command = extras.remedy(module)
    return f"{problem}: {command}" if command else problem


def _find(part: str, path: list[str]) -> ModuleSpec | None:
    return PathFinder.find_spec(part, path) if path else None


def _is_built_in(name: str) -> bool:
    return _find(name, list(importlib.import_module("ts.torch_handler").__path__)) is not None


def _dependency_path(model: Model) -> list[str]:
    """Where the model's own packages are, if it has any."""
    path = [model.python_path] if model.python_path else []
    if model.python != sys.executable:
        command = [model.python, "-c", "import sys; print(*sys.path[1:], sep='\\n')"]
        path += subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    return path
