"""How a worker finds its handler, what it tells it, and how its process behaves."""

import json
import os
import socket

import pytest

from .fake_core import PATIENCE_S, PYTHON_DIR, Request, batch_frame

FUNCTION = "def {name}(data, context): return data and ['{name}']\n"
CLASS = """
class {name}:
    def initialize(self, context): self.name = type(self).__name__
    def handle(self, data, context): return [self.name]
"""
A, B = CLASS.format(name="A"), CLASS.format(name="B")
LATE_HANDLE = """
class Helper: pass
class A:
    def __init__(self): self.handle = lambda data, context: ["early"]
    def initialize(self, context): self.handle = lambda data, context: ["late"]
"""


@pytest.mark.parametrize(
    ("handler", "files", "answer"),
    [
        ("h.py", {"h.py": A + FUNCTION.format(name="handle")}, "handle"),
        ("h.py:run", {"h.py": FUNCTION.format(name="run")}, "run"),
        ("src/h:run", {"src/h.py": FUNCTION.format(name="run")}, "run"),
        ("some/where/h.py", {"h.py": A}, "A"),
        ("package.h", {"package/h.py": A}, "A"),
        ("h:absent", {"h.py": A}, "A"),
        ("h:B", {"h.py": A + B}, "B"),
        ("h", {"h.py": A + "Alias = A\nclass Helper: pass"}, "A"),
        ("h", {"h.py": A + "class Child(A): pass"}, "Child"),
        ("h", {"h.py": "from other import B\n" + A, "other.py": B}, "A"),
        ("h", {"h.py": LATE_HANDLE}, "early"),
        ("image_classifier", {"image_classifier.py": A}, "A"),
    ],
)
def test_handler_resolution(spawn, handler, files, answer):
    worker = spawn(files=files, handler=handler)
    assert worker.loaded().predict().body.decode() == answer


@pytest.mark.parametrize(
    ("source", "status", "detail"),
    [
        ("import absent_library", 500, "ModuleNotFoundError: No module named 'absent_library'"),
        ("def (", 500, "SyntaxError"),
        ("import sys; sys.exit(3)", 500, "SystemExit: 3"),
        ("def handle(data, context): raise OSError('no weights')", 500, "OSError: no weights"),
        ("raise MemoryError", 507, "MemoryError"),
        (A + B, 500, "ValueError: Expected only one class in custom service code"),
        ("class A:\n    def handle(self): pass", 500, "ValueError: The handler class A needs"),
    ],
)
def test_a_failed_load_names_its_cause(spawn, source, status, detail):
    worker = spawn(source)
    failure = worker.load_failure()
    assert (failure["status"], failure["cause"]) == (status, detail.partition(":")[0])
    assert failure["detail"].startswith(detail)
    assert "Traceback" in worker.stderr()


def test_a_missing_handler_is_named(spawn):
    assert "No module named 'absent'" in spawn(handler="absent.py").load_failure()["detail"]


def test_the_context_at_load(spawn):
    source = """
        seen = []
        def handle(data, context):
            if data is None:
                context.set_response_status(500)
                seen.append(context)
                seen.append([context.request_ids, context.request_processor, context.manifest])
                return
            return [[context is seen[0], seen[1], context.model_yaml_config,
                     context.system_properties, context.header_key_sequence_id]]
    """
    worker = spawn(source, gpu=2, env={"TS_REQUEST_SEQUENCE_ID": "x-session"}).loaded()
    properties = {
        "model_dir": str(worker.model_dir),
        "gpu_id": 2,
        "batch_size": 4,
        "server_name": "MMS",
        "server_version": "0.12.0",
        "limit_max_image_pixels": True,
    }
    assert worker.predict().json() == [True, [None] * 3, {}, properties, "x-session"]


@pytest.mark.parametrize(
    ("text", "config"),
    [("handler:\r\n  word: café \r\n", {"handler": {"word": "café"}}), ("", {})],
)
def test_files_saved_on_windows_load(spawn, text, config):
    manifest = {"model": {"configFile": "c.yaml", "description": "é"}}
    manifest_text = json.dumps(manifest, indent=2, ensure_ascii=False).replace("\n", "\r\n")
    files = {"MAR-INF/MANIFEST.json": manifest_text, "c.yaml": text}
    files = {name: content.encode("utf-8-sig") for name, content in files.items()}
    worker = spawn(files=files, env={"LC_ALL": "C", "PYTHONUTF8": "0"}).loaded()
    code = b"[context.manifest, context.model_yaml_config]"
    assert worker.predict(code).json() == [manifest, config]


def test_the_model_comes_after_pythonpath_and_before_libraries(spawn, tmp_path):
    files = {"colorsys.py": "mine = True"}
    env = {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(PYTHON_DIR)])}
    worker = spawn(files=files, env=env).loaded()
    path = worker.predict(b"sys.path").json()
    assert path[:3] == [str(tmp_path), str(PYTHON_DIR), str(worker.model_dir)]
    assert worker.predict(b"__import__('colorsys').mine").json() is True


def test_a_bundled_ts_loses_even_at_the_front_of_the_path(spawn):
    source = "import ts\ndef run(data, context): return [ts.__version__]"
    files = {"src/h.py": source, "src/ts/__init__.py": "__version__ = 'bundled'"}
    assert spawn(files=files, handler="src/h:run").loaded().predict().body == b"0.12.0"


def test_unused_libraries_are_not_imported(spawn):
    source = """
        import sys
        from ts.torch_handler.base_handler import BaseHandler
        from ts.utils.util import PredictionException

        class Plain(BaseHandler):
            def initialize(self, context): pass
            def preprocess(self, data): return data
            def inference(self, data): return data
            def postprocess(self, data): return [list(sys.modules)]
    """
    modules = set(spawn(source).loaded().predict().json())
    assert not modules & {"torch", "numpy", "yaml", "PIL", "captum"}


def test_logging_goes_to_stdout_at_info(evaluator):
    evaluator.predict(b"[logging.debug('hidden'), logging.getLogger('x').info('shown')]")
    assert evaluator.stdout() == "shown\n"


def test_programs_that_a_handler_starts_do_not_inherit_our_descriptors(evaluator):
    assert evaluator.predict(b"[os.get_inheritable(fd) for fd in (3, 4)]").json() == [False, False]


@pytest.mark.parametrize("sent_bytes", [0, 5, 30, -1])
def test_the_worker_exits_with_the_stream_despite_a_thread(evaluator, sent_bytes):
    evaluator.predict(b"threading.Thread(target=threading.Event().wait).start()")
    evaluator.socket.sendall(batch_frame(Request(b"print('ran') "))[:sent_bytes])
    evaluator.socket.shutdown(socket.SHUT_WR)
    assert evaluator.process.wait(PATIENCE_S) == 0
    assert evaluator.stdout() + evaluator.stderr() == ""


def test_a_handler_that_exits_ends_the_worker_despite_a_thread(evaluator):
    code = b"[threading.Thread(target=threading.Event().wait).start(), sys.exit(7)]"
    evaluator.socket.sendall(batch_frame(Request(code)))
    assert evaluator.process.wait(PATIENCE_S) == 7


def test_a_custom_parallel_worker_is_one_process_with_its_own_gpus(spawn):
    parallel = {"type": "custom", "level": 2, "port": 29502, "devices": "2,3", "log_dir": "/"}
    worker = spawn(gpu=2, parallel=parallel).loaded()
    facts = b"os.getpid(), os.environ['CUDA_VISIBLE_DEVICES'], context.system_properties['gpu_id']"
    assert worker.predict(facts).json() == [worker.process.pid, "2,3", 0]
