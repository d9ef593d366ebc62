"""Loads a handler in this process, with no server."""

from flambeau.commands.in_process import ModelLoader, ModelLoaderFactory, Service, TsModelLoader
from flambeau.loading.classes import list_classes_from_module
from flambeau.metrics.yaml_cache import MetricsCacheYamlImpl

__all__ = [
    "MetricsCacheYamlImpl",
    "ModelLoader",
    "ModelLoaderFactory",
    "Service",
    "TsModelLoader",
    "list_classes_from_module",
]
