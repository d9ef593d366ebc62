"""The command behind `make soak`."""

import argparse
import random
import sys

from soak.run import soak
from support import Site


def main() -> int:
    parser = argparse.ArgumentParser(prog="soak", description=__doc__)
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--seed", type=int, default=random.randrange(1_000_000))
    parser.add_argument("--leak-bytes", type=int, default=0, help="to plant for each connection")
    options = parser.parse_args()
    print(f"Soaking for {options.seconds:g} s with seed {options.seed}", flush=True)
    with Site() as site:
        problems = soak(site, options.seconds, options.seed, options.leak_bytes)
        for problem in problems[:50]:
            print(f"FAILED: {problem}")
        if problems:
            print(site.report())
    print(f"{len(problems)} problems with seed {options.seed}")
    return 1 if problems else 0


sys.exit(main())
