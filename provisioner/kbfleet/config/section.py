"""What every part of the model shares, and the parts that follow the vault's own settings."""

import dataclasses
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, create_model, model_validator

from kbfleet.config.values import Line, one_of


class ConfigModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _leave_out_empty_keys(cls, data: Any) -> Any:
        """A key with no value counts as absent, and so `alice:` is an agent with no settings."""
        if not isinstance(data, dict):
            return {} if data is None else data
        return {key: value for key, value in data.items() if value is not None or key not in cls.model_fields}


def section_of(settings: type, descriptions: dict[str, str] | None = None) -> type[ConfigModel]:
    """A section with the fields, defaults and descriptions of one of the vault's dataclasses."""
    types = get_type_hints(settings)
    fields: dict[str, Any] = {}
    for field in dataclasses.fields(settings):
        kind, default = types[field.name], field.default
        if isinstance(kind, type) and dataclasses.is_dataclass(kind):
            kind = section_of(kind)
            default = kind()
        description = field.metadata.get("description") or (descriptions or {}).get(field.name)
        fields[field.name] = (_as_typed(kind), Field(default, description=description))
    return create_model(settings.__name__.replace("Settings", "Config"), __base__=ConfigModel, **fields)


def _as_typed(kind: Any) -> Any:
    if get_origin(kind) is Literal:
        return Annotated[kind, one_of(get_args(kind))]
    return {int: Annotated[int, Field(ge=1)], str: Line}.get(kind, kind)
