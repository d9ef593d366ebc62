"""Builds a DeepSpeed inference engine from the model's YAML."""

from flambeau.handlers.deepspeed import create_checkpoints_json, get_ds_engine
from ts.context import Context

__all__ = ["Context", "create_checkpoints_json", "get_ds_engine"]
