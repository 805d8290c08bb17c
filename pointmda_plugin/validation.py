"""pydantic validation, with its failures reported as one `UserError`."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, validate_call

from .errors import UserError, build_choice_error

# Accepts one value, or null, where a tuple is expected.
AS_TUPLE = BeforeValidator(
    lambda value: () if value is None else value if isinstance(value, list | tuple) else (value,)
)


@contextmanager
def _convert_validation_errors(fields: Mapping[str, Any] | None = None) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        detail = error.errors()[0]
        key, value = str(detail["loc"][0]), detail["input"]
        if fields and (reason := fields[key].description):
            raise UserError(f"{key}={value!r} is not supported. {reason}.") from error
        if detail["type"] == "literal_error":
            raise build_choice_error(
                key, value, re.findall(r"'([\w-]+)'", detail["msg"])
            ) from error
        raise UserError(f"Invalid {key}={value!r}. {detail['msg']}.") from error


class Schema(BaseModel):
    """Immutable, validated fields. Keys that are not fields are ignored."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    def __init__(self, **fields: Any) -> None:
        with _convert_validation_errors(type(self).model_fields):
            super().__init__(**fields)


def validate_arguments[Function: Callable[..., Any]](function: Function) -> Function:
    """Validate and convert a function's arguments according to their annotations."""
    config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True)
    return _convert_validation_errors()(validate_call(function, config=config))  # type: ignore[call-overload]
