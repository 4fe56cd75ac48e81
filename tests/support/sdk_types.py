"""The installed SDKs' own types: their members, full examples of each, and checks against them."""

import collections.abc
import itertools
import types
import typing
from functools import cache

import botocore.session
import botocore.validate
import typing_extensions
from anthropic.types.beta import BetaMessageParam
from google.genai.types import Content
from openai.types.beta import BetaResponseInputItemParam
from openai.types.chat import ChatCompletionMessageParam
from openai.types.responses import ResponseInputItemParam

MESSAGE_TYPES = {
    "anthropic": BetaMessageParam,
    "openai": ChatCompletionMessageParam,
    "responses": typing.Union[ResponseInputItemParam, BetaResponseInputItemParam],  # noqa: UP007
}
CONVERSE = botocore.session.get_session().get_service_model("bedrock-runtime")
_LISTS = (list, collections.abc.Iterable, collections.abc.Sequence)


def members(kind):
    """Return the alternatives of a type, without `Required` and the like around them."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return [member for argument in arguments for member in members(argument)]
    return members(arguments[0]) if origin in (typing.Annotated, typing.Required) else [kind]


@cache
def fields(kind):
    return typing_extensions.get_type_hints(kind, include_extras=True)


def records(kind):
    """Return the typed dicts that a value of this type, or each entry of it, may be."""
    found = []
    for member in members(kind):
        if typing_extensions.is_typeddict(member):
            found.append(member)
        elif _is_list(member):
            found += records(typing.get_args(member)[0])
    return found


def tags(kind, key="type"):
    """Return the values by which the members of a union are told apart."""
    literals = (m for record in records(kind) for m in members(fields(record).get(key)))
    return {value for literal in literals for value in typing.get_args(literal)}


def tags_within(kind, key):
    """Return the types of the parts in one field of any member."""
    return {tag for record in records(kind) for tag in tags(fields(record).get(key))}


def examples(kind, key="", depth=0):
    """Yield values with every field set, and each alternative of each field at least once."""
    for member in members(kind):
        if typing.get_origin(member) is typing.Literal:
            yield typing.get_args(member)[0]
        elif typing_extensions.is_typeddict(member) and depth < 5:
            choices = {n: list(examples(t, n, depth + 1)) for n, t in fields(member).items()}
            choices = {name: values for name, values in choices.items() if values}
            for turn in range(max(map(len, choices.values()), default=1)):
                yield {name: values[turn % len(values)] for name, values in choices.items()}
        elif _is_list(member):
            yield from ([entry] for entry in examples(typing.get_args(member)[0], key, depth))
        elif member in (str, object):
            yield f"<{key} {next(_NUMBERS)}>"
        elif member in (int, float, bool):
            yield member(1)
        elif typing.get_origin(member) is dict:
            yield {"key": f"<{key} {next(_NUMBERS)}>"}


def conforms(value, kind):
    return any(_is_a(value, member) for member in members(kind))


def assert_of_sdk_types(format, messages):
    if format == "bedrock":
        shape = CONVERSE.operation_model("Converse").input_shape
        botocore.validate.validate_parameters({"modelId": "m", "messages": messages}, shape)
    for message in messages:
        if format == "gemini":
            Content.model_validate(message)
        elif format != "bedrock":
            assert conforms(message, MESSAGE_TYPES[format]), message


def _is_list(kind):
    origin = typing.get_origin(kind)
    return origin in _LISTS or getattr(origin, "__name__", "") == "SequenceNotStr"


def _is_a(value, kind):
    origin = typing.get_origin(kind)
    if origin is typing.Literal:
        return value in typing.get_args(kind)
    if typing_extensions.is_typeddict(kind):
        return isinstance(value, dict) and all(
            conforms(value[name], field)
            if name in value
            else typing.get_origin(field) is not typing.Required
            for name, field in fields(kind).items()
        )
    if _is_list(kind):
        return isinstance(value, list) and all(conforms(v, typing.get_args(kind)[0]) for v in value)
    return isinstance(value, (int | float) if kind is float else origin or kind)


_NUMBERS = itertools.count()
