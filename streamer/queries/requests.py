"""What each query takes, with its limits. The OpenAPI description is made from these."""

from collections.abc import Iterable, Mapping
from datetime import date
from numbers import Integral
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, FiniteFloat, ValidationError

from streamer.edge_rules import MAX_TEXT_BYTES
from streamer.errors import InputError

DEFAULT_K = 10
MOST_ROWS = 1000
FAULTS_SHOWN = 3


def _unwrapped(value: object) -> object:
    """A cell of an Arrow column or a NumPy array, such as those that `embeddings` gives."""
    if isinstance(value, np.datetime64):
        return str(value)  # `item` would give nanoseconds as a bare number
    if isinstance(value, np.generic):
        return value.item()
    return value.as_py() if isinstance(value, pa.Scalar) else value


def _integer_as_text(value: object) -> object:
    value = _unwrapped(value)
    return str(value) if isinstance(value, Integral) and not isinstance(value, bool) else value


def _plain_integer(value: object) -> object:
    """Such as NumPy's."""
    return int(value) if isinstance(value, Integral) and not isinstance(value, bool) else value


def _plain_time(value: object) -> object:
    """Only its form is checked here; it is read as an event's would be."""
    value = _unwrapped(value)
    if isinstance(value, bool) or not isinstance(value, Integral | float | str | date | None):
        raise ValueError("write a number or a date")
    return value.isoformat() if isinstance(value, date) else _plain_integer(value)


Name = Annotated[
    str,
    Field(min_length=1, max_length=MAX_TEXT_BYTES),
    BeforeValidator(_integer_as_text, json_schema_input_type=str | int),
]
NodeType = Annotated[Name | None, Field(description="May be left out if the state has one type.")]
Count = Annotated[int, Field(ge=1, le=MOST_ROWS), BeforeValidator(_plain_integer)]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class EmbeddingRequest(Request):
    ids: Annotated[list[Name], Field(max_length=MOST_ROWS)]
    type: NodeType = None


class SimilarRequest(Request):
    id: Name
    type: NodeType = None
    k: Count = DEFAULT_K
    among: Annotated[Name | None, Field(description="The type to search; or the node's.")] = None


class SourceRequest(Request):
    """Of the types and the relation, enough must be given to leave one of the state's relations."""

    src: Name
    src_type: Name | None = None
    relation: Name | None = None
    dst_type: Name | None = None
    timestamp: Annotated[
        int | FiniteFloat | str | None,
        BeforeValidator(_plain_time),
        Field(description="Not before the stream's clock. By default, just after it."),
    ] = None


class RecommendRequest(SourceRequest):
    k: Count = DEFAULT_K
    only_new: Annotated[bool, Field(description="Leave out the source's earlier targets.")] = False


class Pair(SourceRequest):
    dst: Name


class ScoreRequest(Request):
    candidates: Annotated[list[Pair], Field(max_length=MOST_ROWS)]


BY_VERB: dict[str, type[Request]] = {
    "embedding": EmbeddingRequest,
    "similar": SimilarRequest,
    "recommend": RecommendRequest,
    "score": ScoreRequest,
    "explain": Pair,
}


def parse(verb: str, arguments: Mapping[str, Any]) -> Request:
    try:
        return BY_VERB[verb].model_validate(arguments)
    except ValidationError as error:
        raise InputError(describe_faults(error.errors())) from None


def describe_faults(faults: Iterable[Mapping[str, Any]]) -> str:
    """Each with its place, and without the value, which may be of any size."""
    lines = [f"{'.'.join(map(str, each['loc'])) or 'request'}: {each['msg']}" for each in faults]
    return "; ".join(lines[:FAULTS_SHOWN])
