"""The base class and the field types of all specs, and readable messages for their validation errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, ValidationError

from pairfold.errors import InputError, format_suggestion
from pairfold.spec import tree
from pairfold.spec.calls import Call, Frozen, freeze, thaw
from pairfold.spec.tree import Config


def _parse_settings(node: Any) -> Frozen[Any]:
    """Freeze `node`, which must be a mapping without a `_target_`."""
    if not isinstance(frozen := freeze(node), Frozen):
        raise ValueError("a mapping of settings")
    return frozen


def _parse_optional_call(node: Any) -> Call | None:
    """Parse `node` as a `Call`. An empty mapping, which is a config group's `none` option, becomes None."""
    return None if node in ({}, None) else Call.parse(node)


Auto = Literal["auto"]
Count = Annotated[int, Field(ge=1, lt=2**32)]
NonNegativeInt = Annotated[int, Field(ge=0, lt=2**32)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Rate = Annotated[float, Field(ge=0, lt=1)]
CallField = Annotated[Call, PlainValidator(Call.parse)]
OptionalCallField = Annotated[Call | None, PlainValidator(_parse_optional_call)]
Settings = Annotated[Frozen[Any], PlainValidator(_parse_settings)]
AsTuple = BeforeValidator(lambda value: tuple(value) if isinstance(value, list) else value)

# Phrases of pydantic's messages, and what replaces them, in this order.
MESSAGE_REPLACEMENTS = {
    "greater than or equal to": "at least",
    "greater than": "above",
    "less than": "below",
    "a valid ": "a ",
    "a integer": "an integer",
    "a boolean": "true or false",
}
_EMPTY_VALUES: tuple[Any, ...] = (None, Frozen(), ())


class Spec(BaseModel):
    """A frozen, strictly validated group of settings that rejects unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)
    omitted_if_empty: ClassVar[tuple[str, ...]] = ()  # fields that `to_config` leaves out if None or empty

    @classmethod
    def parse(cls, config: Any, prefix: str = "") -> Self:
        """Validate `config` as this spec. On failure, raise an `InputError` whose message starts with `prefix`."""
        with translate_validation_errors(config, prefix, list(cls.iter_dotted_keys())):
            return cls.model_validate(config)

    @classmethod
    def iter_dotted_keys(cls) -> Iterator[str]:
        """Yield the name of each field, and the dotted keys of the fields of nested specs."""
        for name, field in cls.model_fields.items():
            yield name
            if isinstance(field.annotation, type) and issubclass(field.annotation, Spec):
                yield from (f"{name}.{key}" for key in field.annotation.iter_dotted_keys())

    @classmethod
    def group_extra_keys(cls, node: Any, field_name: str) -> Any:
        """Return the mapping `node` with all keys that are not fields of this class nested under `field_name`."""
        if not isinstance(node, dict):
            return node
        fields = {key: value for key, value in node.items() if key in cls.model_fields and key != field_name}
        return fields | {field_name: {key: value for key, value in node.items() if key not in fields}}

    def to_config(self) -> Config:
        """Return the spec as the plain dicts and lists that `parse` accepts."""
        return {
            key: thaw(value) for key, value in self if key not in self.omitted_if_empty or value not in _EMPTY_VALUES
        }

    def with_settings(self, settings: Config) -> Self:
        """Return a validated copy with `settings`, a mapping from dotted keys to values, applied."""
        config = self.to_config()
        for key, value in settings.items():
            tree.set_value(config, key, thaw(value))
        return self.parse(config)

    def replace(self, **fields: Any) -> Self:
        """Return a copy with `fields` replaced, without validation. The values must already be parsed."""
        update = {name: Frozen(value) if isinstance(value, dict) else value for name, value in fields.items()}
        return self.model_copy(update=update)


@contextmanager
def translate_validation_errors(config: Any, prefix: str, known_keys: list[str] | None = None) -> Iterator[None]:
    """Re-raise pydantic's first error about `config` as an `InputError` whose message starts with `prefix`.

    For an unknown key, the message suggests the closest of `known_keys`.
    """
    try:
        yield
    except ValidationError as error:
        raise InputError(prefix + _format_validation_error(error, config, known_keys or [])) from None


def _format_validation_error(error: ValidationError, config: Any, known_keys: list[str]) -> str:
    """Return a sentence that names the first invalid key of `config` and what `error` says it must be."""
    details = error.errors()
    first, key = details[0], _get_error_key(config, details[0]["loc"])
    if isinstance(cause := first.get("ctx", {}).get("error"), InputError):
        return str(cause)
    if first["type"] == "extra_forbidden":
        nested_keys = [known_key for known_key in known_keys if known_key.endswith(f".{key}")]
        hint = f"Did you mean '{nested_keys[0]}'?" if nested_keys else format_suggestion(key, known_keys)
        return f"there is no key '{key}', and nothing reads it. {hint}"
    if first["type"] == "missing":
        return f"{'.'.join(map(str, first['loc']))} is missing."
    # A union reports one error for each of its members.
    messages = [detail["msg"] for detail in details if _get_error_key(config, detail["loc"]) == key]
    expected = " or ".join(dict.fromkeys(map(_format_expectation, messages)))
    return f"{key} is {first['input']!r}, but must be {expected}.".lstrip()


def _get_error_key(config: Any, location: tuple[int | str, ...]) -> str:
    """Return the dotted key of `config` at pydantic's `location`, which also holds the names of union members."""
    parts = []
    for part in location:
        if isinstance(config, dict) and part in config:
            parts.append(str(part))
            config = config[part]
    return ".".join(parts)


def _format_expectation(message: str) -> str:
    """Convert pydantic's `message` to a phrase that completes "must be ..."."""
    message = message.removeprefix("Input should be ").removeprefix("Value error, ")
    for phrase, replacement in MESSAGE_REPLACEMENTS.items():
        message = message.replace(phrase, replacement)
    return message
