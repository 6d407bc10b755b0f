"""The base of config and plan models, and their errors in users' words."""

from collections.abc import Iterator
from typing import Annotated, Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from nl2sql_assets.errors import nearest
from nl2sql_assets.project.document import Document, KeyPath

M = TypeVar("M", bound=BaseModel)


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false.")
    return value


Count = Annotated[int, Field(ge=0), BeforeValidator(_not_boolean)]
Positive = Annotated[int, Field(gt=0), BeforeValidator(_not_boolean)]
Duration = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_not_boolean)]
Age = Annotated[float, Field(ge=0, le=365_000), BeforeValidator(_not_boolean)]


def _empty_if_blank(value: object) -> object:
    return {} if value is None else value


# `acme:` with nothing after it is an empty mapping.
BlankIsEmpty = BeforeValidator(_empty_if_blank)


def listed(value: object) -> object:
    """For a key that takes one text, or a list of them."""
    return [value] if isinstance(value, str) else value


OneOrMore = BeforeValidator(listed, json_schema_input_type=list[str] | str)


class Model(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        defer_build=True,
        hide_input_in_errors=True,
    )


_MAPPING = "must be a mapping of keys to values. Check its indentation."
_WORDING = {
    "missing": "this key is required. Add it.",
    "model_type": _MAPPING,
    "dict_type": _MAPPING,
    "list_type": "must be a list, such as [a, b].",
    "string_type": "must be text. Put it in quotes.",
    "bool_type": "must be true or false (in YAML 1.2, yes, no, on and off are text).",
    "int_parsing": "must be a whole number, written without separators.",
    "int_from_float": "must be a whole number.",
    "float_parsing": "must be a number, written with a decimal point and no unit.",
}


def parse_model(model: type[M], data: object, document: Document, at: KeyPath = ()) -> M:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        # A misspelt key also makes the right one missing; the misspelling is the cause.
        problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    raise document.error((*at, *problem["loc"]), _describe(model, problem))


def _describe(model: type[BaseModel], problem: ErrorDetails) -> str:
    kind = problem["type"]
    if kind == "extra_forbidden":
        *parents, key = problem["loc"]
        return f"unknown key. {nearest(str(key), _keys_at(model, parents))}"
    if kind == "value_error":
        return str(problem["ctx"]["error"])
    if kind == "literal_error":
        choices = [choice.strip(" '") for choice in problem["ctx"]["expected"].replace(" or ", ",").split(",")]
        return f"must be {problem['ctx']['expected']}. {_offer(str(problem['input']), choices)}".rstrip()
    return _WORDING.get(kind, problem["msg"].replace("Input should", "must") + ".")


def _offer(given: str, choices: list[str]) -> str:
    offer = nearest(given, choices)
    return offer if offer.startswith("Did") else ""


def _keys_at(annotation: Any, path: KeyPath) -> Iterator[str]:
    """The keys that a value of this type allows at this path."""
    origin = get_origin(annotation)
    if origin in (dict, list):
        yield from _keys_at(get_args(annotation)[-1], path[1:])
    elif origin is not None:
        for member in get_args(annotation):
            yield from _keys_at(member, path)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = {info.alias or name: info for name, info in annotation.model_fields.items()}
        if not path:
            yield from fields
        elif path[0] in fields:
            yield from _keys_at(fields[str(path[0])].annotation, path[1:])
