"""Fields that have been renamed. A former name still works as an argument, an attribute and a flag."""

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeVar

FORMER_NAMES = {"label_noise": "doubt", "gradient_checkpointing": "recompute"}  # run.json stores the former ones
CURRENT_NAMES = {former: name for name, former in FORMER_NAMES.items()}

Settings = TypeVar("Settings")


def keeps_former_name(name: str) -> Callable[[type[Settings]], type[Settings]]:
    """For a dataclass with the field `name`. The former name wins, so that `dataclasses.replace` takes it too."""
    former = FORMER_NAMES[name]

    def decorate(cls: Any) -> Any:
        original = cls.__init__

        @functools.wraps(original)
        def initialise(self: Any, *args: Any, **kwargs: Any) -> None:
            if former in kwargs:
                kwargs[name] = kwargs.pop(former)
            original(self, *args, **kwargs)

        cls.__init__ = initialise
        setattr(cls, former, property(operator.attrgetter(name)))
        return cls

    return decorate
