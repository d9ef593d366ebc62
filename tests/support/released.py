"""Read what tests/released records of each release, and ask today's programs for the same."""

import re
import sys
from pathlib import Path

from support.site import ROOT

RELEASES = sorted(path.parent for path in (ROOT / "tests/released").glob("*/settings.txt"))
assert RELEASES, "tests/released holds no release"


def read_sections(file_name):
    """The lines under each [heading] of a list, gathered from every release."""
    sections = {}
    for release in RELEASES:
        heading = ""
        for line in (release / file_name).read_text().splitlines():
            if line.startswith("["):
                heading = line.strip("[]")
                sections.setdefault(heading, [])
            elif line and not line.startswith("#"):
                lines = sections.setdefault(heading, [])
                if line not in lines:
                    lines.append(line)
    assert sections, f"{file_name} is empty"
    return sections


def read_lines(file_name):
    """The lines of a list that has no headings."""
    return read_sections(file_name)[""]


def offered_flags(site, command):
    """The flags that a command's --help defines. One that it only mentions does not count."""
    program, *arguments = command.split()
    if program not in ("flambeau", "torchserve"):  # A build folder holds only the C programs.
        program = Path(sys.executable).with_name(program)
    # Without this variable, `flambeau sagemaker serve` looks for a model before it reads flags.
    result = site.run(program, *arguments, "--help", env={"SAGEMAKER_MULTI_MODEL": "true"})
    assert result.returncode == 0, result.stdout
    definitions = re.findall(r"^  (-\S+(?: \S+)*)", result.stdout, re.MULTILINE)
    return [flag for text in definitions for flag in re.findall(r"(?:^|, )(-[\w-]+)", text)]


def offered_settings(site):
    return re.findall(r"^\| `(\w+)` \|", site.run("flambeau", "settings").stdout, re.MULTILINE)


def recognized_variables(site, variables):
    """Those of `variables` that the server takes for overrides of its settings.

    The server names each one in a warning when overrides are off, whatever its value is.
    """
    server = site.torchserve(env=dict.fromkeys(variables, "1"))
    server.stop()
    return set(re.findall(r"(\w+) is ignored without enable_envvars_config", server.output()))
