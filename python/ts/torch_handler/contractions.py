"""English contractions, and what each stands for."""

from flambeau.handlers.english import CONTRACTION_MAP

__all__ = ["CONTRACTION_MAP"]
