"""Print a case's figures as Markdown, and judge them against its targets."""

from bench.cases import Case
from bench.measure import Figures


def print_table(case: Case, results: dict[str, Figures]) -> None:
    rows = [["", *results]]
    for field, title in _titles(case).items():
        values = [getattr(figures, field) for figures in results.values()]
        rows.append([title, *(f"{value:,.{1 if value < 20 else 0}f}" for value in values)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    print(f"\n{case.title}\n")
    for title, *cells in rows:
        padded = [cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True)]
        print(f"| {title.ljust(widths[0])} | {' | '.join(padded)} |")
    print()


def print_verdicts(case: Case, results: dict[str, Figures]) -> bool:
    """Whether every target is met, leaving out those whose servers did not run."""
    all_met = True
    for target in case.targets:
        if not {"flambeau", target.rival or "flambeau"} <= results.keys():
            continue
        value = getattr(results["flambeau"], target.figure)
        unit = ""
        if target.rival:
            value /= getattr(results[target.rival], target.figure)
            unit = f"x {target.rival}"
        is_met = value >= target.bound if target.relation == "at least" else value <= target.bound
        all_met &= is_met
        print(
            f"{'met   ' if is_met else 'MISSED'} {_titles(case)[target.figure]}: "
            f"{value:.3g}{unit} (target: {target.relation} {target.bound:g}{unit[:1]})"
        )
    return all_met


def _titles(case: Case) -> dict[str, str]:
    return {
        "requests_per_s": f"Requests per second, {case.connections} connections",
        "loaded_p99_us": f"p99 latency in µs, {case.connections} connections",
        "median_us": "Median latency in µs, one connection",
        "p99_us": "p99 latency in µs, one connection",
        "server_mb": "Server process in MB (PSS)",
    }
