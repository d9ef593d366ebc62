"""`context.metrics` for code that runs with no server, defined by a metrics file."""

from __future__ import annotations

import os

import yaml

from flambeau.metrics.cache import MetricsCache
from flambeau.metrics.errors import MetricsCacheIOError, MetricsCacheKeyError, MetricsCacheTypeError
from flambeau.metrics.sample import MetricTypes


class MetricsCachePyYamlError(yaml.YAMLError):
    """The metrics file is not YAML."""


class MetricsCacheYamlImpl(MetricsCache):
    """Reads the file at once. `initialize_cache` then defines the metrics under `model_metrics`."""

    def __init__(self, config_file_path: str | os.PathLike[str]) -> None:
        # There is no context, so this object holds the two things that a context would.
        self.model_name = ""
        self.request_ids: object = None
        super().__init__(self)
        self.config_file_path = config_file_path
        try:
            with open(os.fspath(config_file_path), "rb") as file:
                self._document = yaml.safe_load(file)
        except TypeError as error:
            raise MetricsCacheTypeError(f"{config_file_path!r} is not a path") from error
        except OSError as error:
            raise MetricsCacheIOError(f"cannot read the metrics file: {error}") from error
        except yaml.YAMLError as error:
            raise MetricsCachePyYamlError(f"the metrics file is not YAML: {error}") from error

    def initialize_cache(self) -> None:
        try:
            for kind, entries in (self._document["model_metrics"] or {}).items():
                for entry in entries or ():
                    self.add_metric_to_cache(
                        entry["name"], entry["unit"], entry["dimensions"], MetricTypes(kind)
                    )
        except KeyError as error:
            raise MetricsCacheKeyError(f"{self.config_file_path} lacks the key {error}") from None

    def set_request_ids(self, request_ids: object) -> None:
        self.request_ids = request_ids
