"""Read /metrics with Prometheus's own parser."""

from prometheus_client.parser import text_string_to_metric_families

from support.server import Server


class Page:
    """One scrape. The parser adds `_total` to the name of a counter that lacks it."""

    def __init__(self, server: Server, query: str = "") -> None:
        reply = server.metrics.get(f"/metrics{query}")
        assert reply.status == 200, reply
        assert reply.headers["content-type"] == "text/plain; version=0.0.4; charset=utf-8"
        self.text = reply.text
        families = text_string_to_metric_families(self.text)
        self.samples = [sample for family in families for sample in family.samples]

    def values(self, name: str, /, **labels: str) -> list[float]:
        """Of the samples with this name and at least these labels."""
        return [
            s.value for s in self.samples if s.name == name and labels.items() <= s.labels.items()
        ]

    def value(self, name: str, /, **labels: str) -> float:
        (value,) = self.values(name, **labels)
        return value

    def label_names(self) -> dict[str, list[str]]:
        return {sample.name: list(sample.labels) for sample in self.samples}
