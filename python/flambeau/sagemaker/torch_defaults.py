"""The PyTorch hooks that stand in for those that a script leaves out."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch

from flambeau.loading.device import choose_device
from flambeau.sagemaker.formats import decode


class TorchDefaults:
    def __init__(self, gpu_id: int | None) -> None:
        self._device, _ = choose_device(gpu_id)
        if self._device.type == "cuda":
            torch.cuda.set_device(self._device)  # So that the script's own "cuda" is the same GPU.

    def model_fn(self, model_dir: str) -> Any:
        path = _find_weights(Path(model_dir))
        jit: Any = torch.jit  # The worker restores `load` where torch has dropped it.
        try:
            return jit.load(str(path), map_location=self._device)
        except RuntimeError as error:
            if "constants.pkl" not in str(error) and "PytorchStreamReader" not in str(error):
                raise
            raise ValueError(
                f"{path.name} is not TorchScript; define model_fn in code/inference.py to load it"
            ) from error

    def input_fn(self, body: str | bytearray, content_type: str | None) -> torch.Tensor:
        return torch.from_numpy(decode(body, content_type)).to(self._device)

    def predict_fn(self, data: Any, model: Any) -> Any:
        if isinstance(model, torch.nn.Module):
            model.to(self._device).eval()
        with torch.no_grad():
            return model(data.to(self._device) if hasattr(data, "to") else data)


def _find_weights(folder: Path) -> Path:
    if (folder / "model.pt").is_file():
        return folder / "model.pt"
    found = sorted(
        path
        for path in folder.iterdir()
        if path.suffix in (".pt", ".pth") and not path.name.startswith(".")
    )
    if len(found) != 1:
        raise FileNotFoundError(
            f"Without a model_fn in code/inference.py, {folder} needs a model.pt or exactly one "
            f".pt or .pth file; it has {', '.join(path.name for path in found) or 'none'}"
        )
    return found[0]
