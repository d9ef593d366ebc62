"""The source of a module that a template takes for torch. It notes who imported it."""

TORCH = """
import os, types
IMPORTED_BY = os.getpid()
SEEN = os.getenv("SET_BY_HANDLER")
class Tensor: pass
cuda = types.SimpleNamespace(is_initialized=lambda: False)
default_generator = types.SimpleNamespace(seed=lambda: None)
get_num_threads = lambda: 0
set_num_threads = lambda count: None
"""
