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

# This one has a GPU, unless STAND_IN_CUDA_PROBLEM says why not. As with the real one, CUDA cannot
# be used after a fork once it has started, and every call raises `cuda.error` once that is set.
CUDA_TORCH = (
    TORCH
    + """
__version__ = "9.9"
precision = None
backends = types.SimpleNamespace(mps=types.SimpleNamespace(is_available=lambda: False))

def set_float32_matmul_precision(choice):
    global precision
    precision = choice

def device(name):
    kind, _, index = name.partition(":")
    return types.SimpleNamespace(type=kind, index=int(index) if index else None)

class Cuda:
    error = started_by = None
    def is_available(self): return "STAND_IN_CUDA_PROBLEM" not in os.environ
    def is_initialized(self): return self.started_by is not None
    def device_count(self): return int(self.is_available())
    def memory_reserved(self, index): return 1
    def current_stream(self, index): return types.SimpleNamespace(query=self.init)
    def get_device_capability(self, index): return self.init() or (8, 0)
    def init(self):
        if problem := os.environ.get("STAND_IN_CUDA_PROBLEM", self.error):
            raise RuntimeError(problem)
        self.started_by = self.started_by or os.getpid()
        assert self.started_by == os.getpid()

cuda = Cuda()
"""
)
