"""Frozen dataclasses whose fields are checked against their annotations, and the base of what users plug in."""

import json
from dataclasses import asdict, dataclass, fields
from functools import cache
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from pc_adv.support.errors import InputError

Count = Annotated[int, Field(ge=1)]
CountOrZero = Annotated[int, Field(ge=0)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, lt=1)]
PositiveShare = Annotated[float, Field(gt=0, lt=1)]


@dataclass(frozen=True)
class Settings:
    """Refuses a value that its field's annotation does not allow. NumPy's numbers become Python's."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            object.__setattr__(self, field.name, value := value.item() if isinstance(value, np.generic) else value)
            annotation: Any = Any if isinstance(field.type, str) else field.type
            try:
                _validator(annotation).validate_python((value,), strict=True)
            except ValidationError as error:
                rule = error.errors()[0]["msg"].removeprefix("Input ").replace("should", "must", 1)
                raise InputError(f"`{field.name}` {rule}, not {value!r}.") from error


@cache
def _validator(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(tuple[annotation], config=ConfigDict(arbitrary_types_allowed=True))


@dataclass(frozen=True)
class Plugin(Settings):
    """Settings with a name. The name is never inherited, so that no result passes a subclass off as its parent."""

    name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            hash(self), json.dumps(asdict(self), allow_nan=False)
        except (TypeError, ValueError) as error:
            raise InputError(f"{self.name}'s settings must be finite numbers, text or tuples of those.") from error

    def describe(self) -> dict[str, Any]:
        """The name and the settings, as a result stores them."""
        return {"name": self.name, **asdict(self)}
