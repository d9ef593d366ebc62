"""As `sitecustomize`, this makes CTranslate2 claim a GPU, and run on the CPU when asked to use it.

Like the real one, it opens cuBLAS by name only when it first translates. While the file that
STAND_IN_GPU_ERROR names exists, every translation raises that file's text.
"""

import ctypes
import os
from pathlib import Path

import ctranslate2

_Translator = ctranslate2.Translator


class Translator:
    def __init__(self, path, device, device_index, **options):
        self._is_on_gpu = device == "cuda"
        self._translator = _Translator(path, **options)

    def translate_batch(self, *arguments, **options):
        if self._is_on_gpu:
            try:
                ctypes.CDLL("libcublas.so.12")
            except OSError:
                message = "Library libcublas.so.12 is not found or cannot be loaded"
                raise RuntimeError(message) from None
        if (error := Path(os.environ["STAND_IN_GPU_ERROR"])).exists():
            raise RuntimeError(error.read_text())
        return self._translator.translate_batch(*arguments, **options)


ctranslate2.Translator = Translator
ctranslate2.get_cuda_device_count = lambda: int(os.environ.get("STAND_IN_GPU_COUNT", "1"))
ctranslate2.get_supported_compute_types = lambda device: {"float32", "int8"}
