"""Starts and stops a server from Python."""

from flambeau.commands.launcher import register_model, register_model_with_params, start, stop

__all__ = ["register_model", "register_model_with_params", "start", "stop"]
