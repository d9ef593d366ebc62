"""Check that the C code's includes run one way: python scripts/check_layers.py [SRC]

`make lint` runs this. It prints each include that breaks a rule, and fails if there is one.
"""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# The folders of src/, lowest first. Each may include itself and those before it.
LAYERS = (
    "base",
    "request",
    "config",
    "metrics",
    "sched",
    "worker",
    "net",
    "onnx",
    "store",
    "model",
    "serving",
    "workflow",
    "manager",
    "api",
    "rpc",
    "server",
    "cli",
)
# Lower folders that a folder must not include either, and why.
FORBIDDEN = {
    "sched": (set(LAYERS) - {"base", "sched"}, "the scheduler is pure, and uses only base/"),
    "api": ({"net", "worker"}, "a route knows neither sockets nor worker processes"),
}

INCLUDE = re.compile(r"\s*#\s*include\s*(.*)")
HEADER = re.compile(r'"([^"]+)"|<([^>]+)>')


def main() -> None:
    source = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1] / "src"
    files = sorted(source.rglob("*.[ch]"))
    if not files:
        sys.exit(f"{source} holds no C files")
    faults = [fault for file in files for fault in check_file(source, file)]
    if faults:
        sys.exit("\n".join(faults))


def check_file(source: Path, file: Path) -> Iterator[str]:
    folder = file.relative_to(source).parts[0]
    shown = os.path.relpath(file)
    if folder not in LAYERS:
        yield f"{shown}: {folder} is not a layer; see LAYERS in scripts/check_layers.py"
        return
    for number, line in enumerate(file.read_text(encoding="utf-8").split("\n"), start=1):
        include = INCLUDE.match(line)
        if include and (fault := check_include(source, folder, include[1])):
            yield f"{shown}:{number}: {fault}"


def check_include(source: Path, folder: str, operand: str) -> str | None:
    """What is wrong with `#include operand` in a file of `folder`, or None."""
    header = HEADER.match(operand)
    if header is None:
        return "name the header itself, so that its layer can be checked"
    quoted, name = header[1] is not None, header[1] or header[2]
    parts = name.split("/")
    plain = not {"", ".", ".."} & set(parts)
    if plain and not quoted and not (source / name).is_file():
        return None  # A system header, such as <net/if.h>, or a generated one.
    if not (plain and quoted and len(parts) > 1 and parts[0] in LAYERS):
        return f'write {header[0]} in quotes, as its path from src/, like "base/str.h"'
    return check_layer(folder, parts[0], parts[-1])


def check_layer(folder: str, target: str, header_name: str) -> str | None:
    forbidden, reason = FORBIDDEN.get(folder, ((), ""))
    if target in forbidden:
        return f"{folder}/ must not include {target}/: {reason}"
    if LAYERS.index(target) > LAYERS.index(folder):
        return f"{folder}/ must not include {target}/, which is a higher layer"
    if target != folder and (header_name == "internal.h" or header_name.endswith("_internal.h")):
        return f"{header_name} is private to {target}/"
    return None


if __name__ == "__main__":
    main()
