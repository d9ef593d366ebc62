"""Requests whose answers must be the same from Flambeau and from TorchServe 0.12.0.

`recorded.json` holds TorchServe's answers. After changing a case, make it again with
`make test-oracle ARGS=--record`.
"""

from support.parity import access, inference, management

SCENARIOS = [*inference.SCENARIOS, *management.SCENARIOS, *access.SCENARIOS]
CASES = {label: case for scenario in SCENARIOS for label, case in scenario.cases().items()}
