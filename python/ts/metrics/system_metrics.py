"""Measures the machine, for a script that `system_metrics_cmd` names."""

from flambeau.metrics.machine import (
    collect_all,
    cpu_utilization,
    dimension,
    disk_available,
    disk_used,
    disk_utilization,
    gpu_utilization,
    memory_available,
    memory_used,
    memory_utilization,
    system_metrics,
)
from flambeau.metrics.sample import Dimension, Metric

__all__ = [
    "Dimension",
    "Metric",
    "collect_all",
    "cpu_utilization",
    "dimension",
    "disk_available",
    "disk_used",
    "disk_utilization",
    "gpu_utilization",
    "memory_available",
    "memory_used",
    "memory_utilization",
    "system_metrics",
]
