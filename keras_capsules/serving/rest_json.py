"""The JSON of TF Serving's `:predict`, as its `api_rest.md` and `json_tensor.cc` define it, for models of one input."""

import base64
import contextlib
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from keras_capsules.serving.servable import DEFAULT, Signature

ROWS, COLUMNS = "instances", "inputs"
MOST_INPUTS = 1024  # of one request


class Refused(ValueError):
    """A request that gets an HTTP `status` and a message."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class Request(NamedTuple):
    signature: str
    form: str  # ROWS or COLUMNS
    inputs: np.ndarray


def _is_b64(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"b64"} and isinstance(value["b64"], str)


def _is_named(value: Any) -> bool:
    return isinstance(value, dict) and not _is_b64(value)


def _values(form: str, given: Any, name: str) -> list[Any]:
    """One for each input, whether or not the request names the signature's only input."""
    if form == COLUMNS and _is_named(given):
        if name not in given:
            raise Refused(f"Missing named input: {name} in 'inputs' object.")
        given = given[name]
    if not isinstance(given, list) or not given:
        raise Refused(f"'{form}' must be a list of at least one input.")
    if form == ROWS and _is_named(given[0]):
        if not all(isinstance(row, dict) and row.keys() == {name} for row in given):
            raise Refused(f"Each object in 'instances' must have the one key '{name}'.")
        return [row[name] for row in given]
    return given


def _file(value: Any) -> bytes:
    if isinstance(value, str):
        return value.encode(errors="replace")
    if not _is_b64(value):
        raise Refused('This signature takes each file as {"b64": "..."}.')
    text = "".join(value["b64"].split())  # TF Serving too allows line breaks, and needs no padding
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        raise Refused("Unable to base64 decode") from None


def _numbers(values: list[Any]) -> np.ndarray:
    with contextlib.suppress(ValueError):
        if (array := np.array(values)).dtype.kind in "iuf":
            with np.errstate(over="ignore"):  # the model refuses what becomes infinite
                return array.astype("float32")
    raise Refused("This signature takes nested lists of numbers, and all inputs of a request need the same shape.")


def _read(body: bytes, signatures: Mapping[str, Signature]) -> Request:
    try:
        document = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise Refused(f"JSON Parse error: {error}") from None
    if not isinstance(document, dict) or not isinstance(name := document.get("signature_name", ""), str):
        raise Refused("A request must be a JSON object, and its 'signature_name' a string.")
    if (name := name or DEFAULT) not in signatures:
        raise Refused(f'Serving signature name: "{name[:100]}" not found in signature def')
    if not (forms := [form for form in (ROWS, COLUMNS) if form in document]):
        raise Refused("Missing 'inputs' or 'instances' key")
    if len(forms) > 1:
        raise Refused("Not formatted correctly expecting only one of 'inputs' or 'instances' keys to exist")
    signature = signatures[name]
    values = _values(forms[0], document[forms[0]], signature.input)
    if not signature.takes_bytes and _is_b64(values[0]) and "serve_encoded" in signatures:
        raise Refused('Files need "signature_name": "serve_encoded".')
    inputs = np.array(list(map(_file, values)), object) if signature.takes_bytes else _numbers(values)
    return Request(name, forms[0], inputs)


def parsed(body: bytes, signatures: Mapping[str, Signature]) -> Request:
    request = _read(body, signatures)
    given, shape = request.inputs.shape[1:], signatures[request.signature].shape
    if len(given) != len(shape) or not all(n and m in (None, n) for n, m in zip(given, shape)):
        raise Refused(f"Each input must have the shape {list(shape)}, but has {list(given)}.".replace("None", "any"))
    if len(request.inputs) > MOST_INPUTS:
        raise Refused(f"A request may have {MOST_INPUTS:,} inputs, but this one has {len(request.inputs):,}.", 413)
    return request


def reply(form: str, outputs: Mapping[str, np.ndarray]) -> dict[str, Any]:
    columns = {
        name: [text.decode() for text in values] if values.dtype == object else values.tolist()
        for name, values in outputs.items()
    }
    if form == COLUMNS:
        return {"outputs": columns}
    return {"predictions": [dict(zip(columns, row)) for row in zip(*columns.values())]}
