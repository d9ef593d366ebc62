"""The handler of every Hugging Face model that has none of its own."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from flambeau.context import Context, RequestFailure
from flambeau.hub.recipe import Task, find_in, read_recipe
from flambeau.loading.device import choose_device
from flambeau.tasks.inputs import BadInput


class HubHandler:
    def initialize(self, context: Context) -> None:
        from flambeau.hub.tasks import load_runner

        properties = context.system_properties
        folder = properties["model_dir"]
        recipe = read_recipe(find_in(Path(folder)))
        if recipe.task is Task.IMAGE_CLASSIFICATION and not properties["limit_max_image_pixels"]:
            from PIL import Image

            Image.MAX_IMAGE_PIXELS = None
        self._runner = load_runner(folder, recipe, choose_device(properties["gpu_id"])[0])

    def handle(self, data: list[dict[str, Any]], context: Context) -> list[Any]:
        """A request with a bad input gets a 400, and the model runs on the others."""
        inputs = {}
        for index, row in enumerate(data):
            try:
                inputs[index] = self._runner.read(row)
            except BadInput as error:
                cause = type(error.__cause__ or error).__name__
                assert context.request_processor is not None
                context.request_processor[index].failure = RequestFailure(400, str(error), cause)
        answers = dict(zip(inputs, self._runner.run(list(inputs.values())))) if inputs else {}
        return [answers.get(index, "") for index in range(len(data))]
