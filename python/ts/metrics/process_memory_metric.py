"""Measures workers' memory, for a script that `system_metrics_cmd` names."""

from flambeau.metrics.machine import check_process_mem_usage, get_cpu_usage

__all__ = ["check_process_mem_usage", "get_cpu_usage"]
