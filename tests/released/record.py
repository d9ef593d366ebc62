"""Record a release's names and stored data in a new folder. README.md says how to run this."""

import importlib
import inspect
import json
import pkgutil
import re
import shutil
import sys
from pathlib import Path

import flambeau
from support import Site, released, translators

PACKAGES = ("ts", "model_archiver", "workflow_archiver", "nllb_serve")
# The names under `flambeau` that the manual gives to users.
DOCUMENTED = {
    "flambeau": [],
    "flambeau.envelopes": ["Tensor"],
    "flambeau.errors": ["BatchCancelled"],
}
# Commands that share a row take the same flags.
COMMANDS = (
    ("torchserve", "flambeau kserve"),
    ("flambeau serve", "flambeau sagemaker serve"),
    ("flambeau check",),
    ("flambeau status",),
    ("torch-model-archiver", "flambeau archive"),
    ("torch-workflow-archiver",),
    ("nllb-serve", "python -m nllb_serve"),
    ("nllb-batch",),
)
SOURCES = {
    "handler.py": """\
from pathlib import Path

from ts.torch_handler.base_handler import BaseHandler


class Greeter(BaseHandler):
    def initialize(self, context):
        self.greeting = Path(context.system_properties["model_dir"], "greeting.txt").read_text()
        self.ending = context.model_yaml_config["handler"]["ending"]

    def handle(self, data, context):
        return [f"{self.greeting}, {row['body'].decode()}{self.ending}" for row in data]
""",
    "greeting.txt": "Hello",
    "model-config.yaml": "jobQueueSize: 17\nhandler:\n  ending: '!'\n",
    "plain.py": "def handle(data, context):\n    return data and [row['body'] for row in data]\n",
    "functions.py": "def upper(data, context):\n    return data and [data[0]['body'].upper()]\n",
    "shout.yaml": "models:\n  plain:\n    url: plain-1.mar\ndag:\n  plain: [upper]\n",
}


def write_list(path, comment, lines):
    path.write_text("\n".join([f"# {comment}", *lines, ""]))


def record_settings(site, folder):
    variables = {
        name: f"TS_{name.removeprefix('ts_').upper()}" for name in released.offered_settings(site)
    }
    variables["token_expiration_min"] = "TS_TOKEN_EXPIRATION_TIME_MIN"
    known = released.recognized_variables(site, variables.values())
    lines = [f"{name} {v}" if v in known else name for name, v in variables.items()]
    write_list(folder / "settings.txt", "Each setting, and the variable that overrides it.", lines)


def record_flags(site, folder):
    lines = []
    for commands in COMMANDS:
        lines += ["", f"[{', '.join(commands)}]", *released.offered_flags(site, commands[0])]
    write_list(folder / "flags.txt", "The flags of the commands in each heading.", lines)


def is_ours(value):
    return (getattr(value, "__module__", None) or "").split(".")[0] in ("flambeau", *PACKAGES)


def parameters(function):
    """A function's parameters without their annotations, and with ... for each default."""
    signature = inspect.signature(function)
    bare = [
        it.replace(annotation=it.empty, default=it.empty if it.default is it.empty else ...)
        for it in signature.parameters.values()
    ]
    return str(inspect.Signature(bare)).replace("=Ellipsis", "=...")


def describe(name, value):
    if not is_ours(value) or not (inspect.isclass(value) or inspect.isfunction(value)):
        return [name]
    if inspect.isfunction(value):
        return [name + parameters(value)]
    has_constructor = is_ours(value.__init__) or hasattr(value, "_fields")
    lines = [name + parameters(value) if has_constructor else name]
    members = {member for base in value.__mro__ if is_ours(base) for member in vars(base)}
    for member in sorted(members | set(getattr(value, "__members__", ()))):
        if not member.startswith("_"):
            attribute = getattr(value, member)
            is_method = inspect.isroutine(attribute) and is_ours(attribute)
            lines.append(f"{name}.{member}{parameters(attribute) if is_method else ''}")
    return lines


def exported_names(module):
    """What `__all__` lists, and the constants, functions and classes that the module defines."""
    # A constant that ends in _VERSION is imported only to set `__version__`.
    own = [
        name
        for name, value in vars(module).items()
        if name == "__version__"
        or (name.isupper() and not name.startswith("_") and not name.endswith("_VERSION"))
        or (not name.startswith("_") and getattr(value, "__module__", None) == module.__name__)
    ]
    return sorted({*getattr(module, "__all__", ()), *own})


def record_python(folder):
    exports = dict(DOCUMENTED)
    for package in PACKAGES:
        found = pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}.")
        for name in (package, *(module.name for module in found)):
            try:
                exports[name] = exported_names(importlib.import_module(name))
            except ImportError as error:
                print(f"Leaving out {name}: {error}")
    lines = []
    for module, names in exports.items():
        lines += ["", f"[{module}]"]
        for name in names:
            lines += describe(name, getattr(importlib.import_module(module), name))
    write_list(folder / "python.txt", "The names in each module, with their parameters.", lines)


def record_archives(site, folder):
    for name, text in SOURCES.items():
        (site.folder / name).write_text(text)

    def archive(program, arguments):
        result = site.run(program, "--export-path", "store", *arguments.split())
        assert result.returncode == 0, result.stdout

    greeter = (
        "--model-name greeter --version 1.0 --handler handler.py --extra-files greeting.txt "
        "--config-file model-config.yaml"
    )
    archive("torch-model-archiver", greeter)
    archive("torch-model-archiver", f"{greeter} --archive-format tgz")
    for version in (1, 2):
        archive("torch-model-archiver", f"--model-name plain -v {version}.0 --handler plain.py")
        (site.store / "plain.mar").rename(site.store / f"plain-{version}.mar")
    shout = "--workflow-name shout --spec-file shout.yaml --handler functions.py"
    archive("torch-workflow-archiver", shout)
    shutil.copytree(site.store, folder / "store")


def record_snapshot_and_keys(site, folder):
    properties = {"model_store": "store", "job_queue_size": 23, "disable_token_authorization": None}
    site.write_config(properties).rename(site.folder / "first.properties")
    server = site.start("torchserve", "--start", "--foreground", "--ts-config", "first.properties")
    shutil.copyfile(site.folder / "key_file.json", folder / "keys.json")
    management = server.management.with_key(server.key("management"))
    management.post("/models?url=plain-1.mar&initial_workers=0").ok()
    management.post("/models?url=plain-2.mar&batch_size=4&max_batch_delay=7").ok()
    management.put("/models/plain/2.0?min_worker=1&max_worker=3&synchronous=true").ok()
    management.put("/models/plain/2.0/set-default").ok()
    management.post("/models?url=plain-1.mar&model_name=renamed&response_timeout=33").ok()
    server.stop()
    (snapshot,) = (site.folder / "logs/config").glob("*-shutdown.cfg")
    (folder / "snapshots").mkdir()
    # The server ignores this path, which would otherwise name a folder of the recording machine.
    text = snapshot.read_text()
    text = re.sub(r"^python=.*", "python=/usr/bin/python3", text, flags=re.MULTILINE)
    (folder / "snapshots" / snapshot.name).write_text(text)


def record_translation(site, folder):
    checkpoint = translators.build("nllb", folder / "checkpoint")
    cache = site.folder / "cache"
    request = {"source": ["We have a problem.", "The cat sleeps."], "tgt_lang": "deu_Latn"}
    for precision in ("int8", "float32"):
        server = site.serve(
            checkpoint,
            *("--translation-precision", precision, "--translation-max-output-tokens", "6"),
            env={"XDG_CACHE_HOME": str(cache)},
        )
        headers = {"Content-Type": "application/json"}
        answer = server.inference.post("/translate", json.dumps(request).encode(), headers).ok()
        server.stop()
    example = {"request": request, "float32_translation": answer["translation"]}
    (folder / "translation.json").write_text(json.dumps(example, indent=2) + "\n")
    shutil.copytree(cache, folder / "cache", ignore=shutil.ignore_patterns("*.lock"))


def main():
    folder = Path(sys.argv[1]).resolve()
    folder.mkdir(exist_ok=True)
    print(f"Recording Flambeau {flambeau.__version__} from {flambeau.__path__[0]}")
    record_python(folder)
    with Site() as site:
        record_settings(site, folder)
        record_flags(site, folder)
        record_archives(site, folder)
        record_snapshot_and_keys(site, folder)
    with Site() as site:
        record_translation(site, folder)


if __name__ == "__main__":
    main()
