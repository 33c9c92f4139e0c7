"""The base of settings and stored descriptions: unknown keys are errors."""

from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, model_validator

UnitInterval = Annotated[float, Field(ge=0, le=1)]


class StrictModel(BaseModel):
    """An immutable model that rejects unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class AliasedModel(StrictModel):
    """A model whose aliases are its stored keys. Dump it with `by_alias=True`."""

    model_config = ConfigDict(populate_by_name=True)


class PresetSettings(StrictModel):
    """Settings in which `preset="paper"` stands for `PAPER`, and "accurate" for `ACCURATE`."""

    PAPER: ClassVar[dict[str, Any]] = {}
    ACCURATE: ClassVar[dict[str, Any]] = {}

    @model_validator(mode="before")
    @classmethod
    def _expand_preset(cls, values: dict[str, Any]) -> dict[str, Any]:
        preset = {"paper": cls.PAPER, "accurate": cls.ACCURATE}.get(str(values.get("preset")))
        if preset:
            return preset | {name: value for name, value in values.items() if name != "preset"}
        return values
