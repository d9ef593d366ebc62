"""The built-in `dali_image_classifier`."""

from flambeau.handlers.dali import DALIHandler, DALIImageClassifier
from flambeau.handlers.labels import map_class_to_label
from flambeau.handlers.timer import timed

__all__ = ["DALIHandler", "DALIImageClassifier", "map_class_to_label", "timed"]
