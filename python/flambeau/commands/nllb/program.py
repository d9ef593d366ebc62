"""Find the program `flambeau`, which both commands need."""

from __future__ import annotations

import os
import shutil
import sys
import sysconfig


def find_program() -> str | None:
    # Look beside this command and this Python before PATH, since their virtual environment may not
    # be activated.
    folders = (os.path.dirname(sys.argv[0]), sysconfig.get_path("scripts"), *os.get_exec_path())
    return shutil.which("flambeau", path=os.pathsep.join(filter(None, folders)))
