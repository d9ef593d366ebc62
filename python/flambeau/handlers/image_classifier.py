"""The built-in `image_classifier`: the likeliest classes of an ImageNet-style model."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from flambeau.files.model_files import manifest_field
from flambeau.handlers.labels import map_class_to_label
from flambeau.handlers.timer import timed
from flambeau.handlers.vision import VisionHandler, imagenet_transform
from flambeau.loading.channels_last import undo_if_to_blame, use_channels_last, wants_channels_last
from flambeau.loading.compiling import is_ipex_enabled


class ImageClassifier(VisionHandler):
    """Answers each image with `{label: probability}` for its `topk` classes, best first."""

    topk = 5
    image_processing = imagenet_transform()

    def initialize(self, context: Any) -> None:
        super().initialize(context)
        if self.model_pt_path and self._may_reorder():
            self._reordered = use_channels_last(
                self.model, self.model_pt_path, context.system_properties["model_dir"]
            )

    def _may_reorder(self) -> bool:
        """Whether the model may be switched to channels-last memory order.

        It may not be under a subclass, which can do anything with the model, or when compiled,
        since the compiler chooses the order itself.
        """
        if type(self) is not ImageClassifier or str(self.device) != "cpu":
            return False
        config = getattr(self, "model_yaml_config", None) or {}
        is_eager = bool(manifest_field(self.manifest, "modelFile")) and "pt2" not in config
        return is_eager and wants_channels_last(config) and not is_ipex_enabled()

    def _run_stages(self, data: Any, stage: Callable[[str], Any]) -> Any:
        try:
            return super()._run_stages(data, stage)
        except RuntimeError as error:
            if not undo_if_to_blame(getattr(self, "_reordered", []), error):
                raise
        return super()._run_stages(data, stage)

    def set_max_result_classes(self, topk: int) -> None:
        self.topk = topk

    def get_max_result_classes(self) -> int:
        return self.topk

    @timed
    def postprocess(self, data: Any) -> Any:
        probabilities, classes = data.softmax(dim=1).topk(min(self.topk, data.shape[1]), dim=1)
        mapping = getattr(self, "mapping", None)
        return map_class_to_label(probabilities.tolist(), mapping, classes.tolist())
