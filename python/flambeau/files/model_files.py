"""Read a model folder's JSON and YAML files, however an editor saved them.

The manifest is not among them: only the server reads that, and it passes the result on.
"""

from __future__ import annotations

import json
import os
import re
from typing import Any

MANIFEST_PATH = "MAR-INF/MANIFEST.json"

# Converting a file can leave it with two byte-order marks, and the YAML library skips only one.
_DOUBLED_MARK = re.compile(rb"\A(\xef\xbb\xbf|\xff\xfe|\xfe\xff)\1")


def read_json(path: str | os.PathLike[str]) -> Any:
    """Parse a JSON file, with or without a byte-order mark."""
    with open(path, "rb") as file:
        try:
            return json.load(file)
        except ValueError as error:
            raise ValueError(f"{os.path.basename(path)} is not valid JSON: {error}") from None


def manifest_field(manifest: dict[str, Any] | None, name: str) -> Any:
    """A field of the manifest's `model` entry, or None."""
    return ((manifest or {}).get("model") or {}).get(name)


def get_yaml_config(yaml_file_path: str | os.PathLike[str]) -> dict[str, Any]:
    """Parse a YAML file of settings. An empty file has none."""
    import yaml  # Only models that have such a file should wait for it.

    with open(yaml_file_path, "rb") as file:
        contents = _DOUBLED_MARK.sub(rb"\1", file.read())
    # Prefer libyaml, as the server does. Unlike PyYAML's own parser, it accepts a trailing tab.
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    try:
        config = yaml.load(contents, loader)
    except yaml.reader.ReaderError:
        # YAML must be UTF-8 or UTF-16, but the server also accepts a file saved as Latin-1.
        config = yaml.load(contents.decode("latin-1"), loader)
    if config is None:
        return {}
    if not isinstance(config, dict):
        raise ValueError(f"{os.path.basename(yaml_file_path)} must hold `key: value` settings")
    return config


def read_model_config(model_dir: str, manifest: dict[str, Any] | None) -> dict[str, Any]:
    """The YAML that the manifest names as `configFile`, or no settings."""
    name = manifest_field(manifest, "configFile")
    return get_yaml_config(os.path.join(model_dir, name)) if name else {}
