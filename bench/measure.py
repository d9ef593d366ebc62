"""Run one case on several servers, in alternating rounds so that noise hits them alike."""

from contextlib import ExitStack
from dataclasses import dataclass
from statistics import median

from bench.cases import Case
from bench.contenders import Contender, Endpoint
from bench.machine import StealMeter
from bench.wrk import Run, run_wrk


@dataclass(frozen=True)
class Figures:
    """Medians over the rounds."""

    requests_per_s: float  # With the case's number of connections, as is `loaded_p99_us`.
    loaded_p99_us: float
    median_us: float  # With one connection, as is `p99_us`.
    p99_us: float
    server_mb: float  # Proportional set size after the last round.


def measure(
    case: Case, contenders: list[Contender], *, rounds: int, seconds: int, warm_up_s: int | None
) -> dict[str, Figures]:
    with ExitStack() as servers:
        endpoints = {}
        for contender in contenders:
            endpoint = endpoints[contender.name] = servers.enter_context(contender.start(case))
            print(f"{contender.name}: pid {endpoint.process.pid}, warming up", flush=True)
            _check_replies(case, endpoint, warm_up_s or contender.warm_up_s)

        runs: dict[str, list[tuple[Run, Run]]] = {name: [] for name in endpoints}
        for number in range(1, rounds + 1):
            for name, endpoint in endpoints.items():
                steal = StealMeter()
                loaded = run_wrk(
                    endpoint.url, case.body, connections=case.connections, seconds=seconds
                )
                _check_replies(case, endpoint, seconds=1)
                lone = run_wrk(endpoint.url, case.body, connections=1, seconds=seconds)
                runs[name].append((loaded, lone))
                summary = f"{loaded.requests_per_s:,.0f} req/s, {lone.median_us:,.0f} µs"
                if (stolen := steal.share()) >= 0.02:
                    summary += f" (noisy: the host took {stolen:.0%} of the processor time)"
                print(f"{name}: round {number} of {rounds}: {summary}", flush=True)
        return {name: _summarise(runs[name], endpoint) for name, endpoint in endpoints.items()}


def _check_replies(case: Case, endpoint: Endpoint, seconds: int) -> None:
    """Compare every body under full load. Timed runs check only the status, because handing each
    reply to Lua makes wrk take processor time from the server."""
    run_wrk(
        endpoint.url,
        case.body,
        connections=case.connections,
        seconds=seconds,
        expected_reply=case.expected_reply,
    )


def _summarise(runs: list[tuple[Run, Run]], endpoint: Endpoint) -> Figures:
    return Figures(
        requests_per_s=median(loaded.requests_per_s for loaded, _ in runs),
        loaded_p99_us=median(loaded.p99_us for loaded, _ in runs),
        median_us=median(lone.median_us for _, lone in runs),
        p99_us=median(lone.p99_us for _, lone in runs),
        server_mb=endpoint.process.pss_bytes() / 1e6,
    )
