/* python: how the server calls into its own Python package. */
#pragma once

/* The program for `python -c` that calls `main` in a module of ours. The current folder may be a
 * model's, which must not shadow our imports, so it comes off the path first. */
#define PYTHON_CALL_MAIN(module)                                                                   \
    "import sys; sys.path[:] = filter(None, sys.path); from " module " import main; main()"
