"""Every released setting, environment variable, model key, command and flag is still there."""

import re

import pytest

from support import handlers
from support.released import (
    offered_flags,
    offered_settings,
    read_lines,
    read_sections,
    recognized_variables,
)

SETTINGS = [line.split() for line in read_lines("settings.txt")]
FLAGS = [
    pytest.param(command, flags, id=command)
    for heading, flags in read_sections("flags.txt").items()
    for command in heading.split(", ")
]


def test_settings(site):
    names = {name for name, *_ in SETTINGS}
    assert (names | {"invented"}) - set(offered_settings(site)) == {"invented"}


def test_variables_that_override_settings(site):
    variables = {"TS_INVENTED", *(variable for _, *rest in SETTINGS for variable in rest)}
    assert variables - recognized_variables(site, variables) == {"TS_INVENTED"}


def test_variables_that_are_always_read(site):
    config = site.write_config({"disable_token_authorization": None})
    keys = {kind: f"{kind}-0123456789abcdef" for kind in ("INFERENCE", "MANAGEMENT", "API")}
    env = {
        "TS_CONFIG_FILE": str(config.rename(site.folder / "named.properties")),
        "TS_OPEN_INFERENCE_PROTOCOL": "oip",
        "LOG_LOCATION": "other-logs",
        "METRICS_LOCATION": "other-metrics",
        **{f"FLAMBEAU_{kind}_KEY": key for kind, key in keys.items()},
    }
    server = site.start("torchserve", "--start", "--foreground", "--ncs", env=env)

    assert server.inference.with_key(keys["INFERENCE"]).get("/v2").ok()["name"] == "Torchserve"
    server.management.with_key(keys["MANAGEMENT"]).get("/models").ok()
    # The API key is accepted, although a supplied key cannot be replaced.
    refusal = server.management.with_key(keys["API"]).get("/token?type=inference")
    assert refusal.error()[1] == "BadRequestException"
    server.stop()
    assert (site.folder / "other-logs/ts_log.log").exists()
    assert (site.folder / "other-metrics/ts_metrics.log").exists()


def test_model_keys(site):
    """The server warns of a bad value only in a key that it reads."""
    paths = [line.split(".") for line in [*read_lines("model-keys.txt"), "invented"]]
    config = {key: {rest[0]: "bad"} if rest else "bad" for key, *rest in paths}
    site.add_model("model", handlers.ECHO, config=config)
    server = site.torchserve("--models", "model.mar")
    server.stop()

    warned = re.findall(r"([\w-]+)(?: in the model's YAML)? is ignored: it must", server.output())
    assert {path[-1] for path in paths} - set(warned) == {"invented"}


def test_subcommands(site):
    commands = [*read_lines("commands.txt"), "invented"]
    refused = [name for name in commands if site.run("flambeau", name, "--help").returncode != 0]
    assert refused == ["invented"]


@pytest.mark.parametrize(("command", "flags"), FLAGS)
def test_flags(site, command, flags):
    assert {*flags, "--invented"} - set(offered_flags(site, command)) == {"--invented"}
