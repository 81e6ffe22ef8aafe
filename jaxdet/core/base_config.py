"""The base class and field types of config sections."""

import difflib
import reprlib
import unicodedata
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from jaxdet.core.errors import JaxdetError
from jaxdet.io.yaml_file import is_null

Fraction = Annotated[float, Field(ge=0, le=1)]
Momentum = Annotated[float, Field(ge=0, lt=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=1, le=10**6)]


def _parse_names(value: Any) -> Any:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        return value
    return [unicodedata.normalize("NFC", name.strip()) for name in names]


Names = Annotated[tuple[str, ...], BeforeValidator(_parse_names)]


def create_validator(check: Any) -> AfterValidator:
    def validate_value(value: Any) -> Any:
        try:
            return check(value)
        except JaxdetError as error:
            raise ValueError(str(error)) from None

    return AfterValidator(validate_value)


class BaseConfig(BaseModel):
    model_config = ConfigDict(defer_build=True, extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _drop_null_values(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        valid_keys = [field.alias or name for name, field in cls.model_fields.items()]
        return {
            key: item for key, item in values.items() if key not in valid_keys or not is_null(item)
        }


def describe_validation_error(error: Mapping[str, Any], key: str, valid_keys: list[str]) -> str:
    """Return a message for one of pydantic's errors, at the dotted `key`."""
    if error["type"] == "extra_forbidden":
        suggestions = [name for name in valid_keys if name.endswith("." + key.rpartition(".")[2])]
        suggestions += difflib.get_close_matches(key, valid_keys)
        return f"there is no setting '{key}'" + (
            f"; is it '{suggestions[0]}'?" if suggestions else ""
        )
    if error["type"] == "missing":
        return f"'{key}' must be given"
    if error["type"] == "value_error":
        return error["msg"].removeprefix("Value error, ")
    input_text = reprlib.repr(error["input"])
    return f"'{key}' is {input_text}, but {error['msg'][0].lower()}{error['msg'][1:]}"
