"""Take over a model's `forward`, and leave the rest of the model as it is."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from flambeau.acceleration.offer import Call


class Switch:
    """Stands in for `forward`, and passes each call to `route`."""

    def __init__(self, model: Any, route: Callable[[Call], Any]) -> None:
        self.__wrapped__ = model.forward  # `inspect.signature` follows this name.
        self._model = model
        self._route = route
        # TorchScript caches its bound method here, and a handler may have put its own.
        self._shadowed = vars(model).get("forward")
        vars(model)["forward"] = self

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._route(Call(args, kwargs))

    def __getattr__(self, name: str) -> Any:
        if name in ("__wrapped__", "__deepcopy__"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> Any:
        """A copy of the model gets its own plain `forward`."""
        return getattr, (self._model, "forward")

    def eager(self, call: Call) -> Any:
        return self.__wrapped__(*call.args, **call.kwargs)

    def remove(self) -> None:
        attributes = vars(self._model)
        if attributes.get("forward") is not self:
            return
        if self._shadowed is None:
            del attributes["forward"]
        else:
            attributes["forward"] = self._shadowed
