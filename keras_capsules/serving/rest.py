"""TF Serving's REST API for one model: status, metadata and `:predict`."""

import asyncio
import concurrent.futures
import json
import re
from typing import Any

import tensorflow as tf
from google.protobuf import json_format

from keras_capsules.inference.scoring import batch_size_for
from keras_capsules.serving import rest_json
from keras_capsules.serving.rest_json import Refused
from keras_capsules.serving.servable import DEFAULT, Servable
from keras_capsules.serving.verification import Predictions, concatenated

NAME = "model"
PREFIX = "/v1/"
THREADS = 4  # each may hold a decoded image
_MODEL = r"(?i)/v1/models/(?P<name>[^/:]+)(?:/versions/(?P<version>\d{1,18})|/labels/(?P<label>[^/:]+))?"
_PATHS = {"GET": re.compile(_MODEL + "(?P<verb>/metadata)?"), "POST": re.compile(_MODEL + "(?P<verb>:predict)")}


def _cause(error: tf.errors.OpError) -> str:
    """What an op has said, without the graph's stack."""
    if found := re.search(r"assertion failed: \[(.*?)\]\s*\[\[", error.message, re.DOTALL):
        return found[1]
    said = [part.strip() for part in re.findall(r"([^\n]+)\n\s*\[\[", error.message)]
    return (said[0] if said else error.message.strip().partition("\n")[0])[:300]


class Api:
    """A large request runs batch by batch, so that its memory is bounded and other requests get their turn."""

    def __init__(self, servable: Servable) -> None:
        self._servable, self._threads = servable, concurrent.futures.ThreadPoolExecutor(THREADS)
        self._size = batch_size_for(servable.signatures[DEFAULT].shape)

    def _status(self) -> dict[str, Any]:
        status = {"error_code": "OK", "error_message": ""}
        version = {"version": str(self._servable.version), "state": "AVAILABLE", "status": status}
        return {"model_version_status": [version]}

    def _metadata(self) -> dict[str, Any]:
        definitions = {
            name: json_format.MessageToDict(message, True, preserving_proto_field_name=True)
            for name, message in self._servable.definitions.items()
        }
        model = {"name": NAME, "signature_name": "", "version": str(self._servable.version)}
        return {"model_spec": model, "metadata": {"signature_def": {"signature_def": definitions}}}

    def _batch(self, request: rest_json.Request, start: int) -> Predictions:
        try:
            return self._servable.run(request.inputs[start : start + self._size], request.signature)
        except tf.errors.ResourceExhaustedError:
            raise Refused("The server is out of memory for this request.", 429) from None
        except tf.errors.OpError as error:  # the graph ran in the warm-up, so the input is at fault
            raise Refused(_cause(error)) from None

    def _begin(self, body: bytes) -> tuple[rest_json.Request, list[Predictions]]:
        request = rest_json.parsed(body, self._servable.signatures)
        return request, [self._batch(request, 0)]

    async def _predict(self, body: bytes) -> dict[str, Any]:
        loop = asyncio.get_running_loop()
        request, parts = await loop.run_in_executor(self._threads, self._begin, body)
        for start in range(self._size, len(request.inputs), self._size):
            parts.append(await loop.run_in_executor(self._threads, self._batch, request, start))
        return rest_json.reply(request.form, concatenated(parts))

    async def answer(self, method: str, path: str, body: bytes) -> bytes:
        """The reply's JSON. It raises `Refused`."""
        if not (found := method in _PATHS and _PATHS[method].fullmatch(path)):
            raise Refused(f"Malformed request: {method} {path}")
        name, version, verb = found["name"], found["version"] and int(found["version"]), found["verb"]
        if found["label"]:
            raise Refused(f"Unrecognized servable version label: {found['label']}")
        if name != NAME or version not in (None, self._servable.version):
            if verb:
                which = f"Latest({name})" if version is None else f"Specific({name}, {version})"
                raise Refused(f"Servable not found for request: {which}", 404)
            raise Refused(
                f"Could not find {'any versions' if version is None else f'version {version}'} of model {name}", 404
            )
        reply = await self._predict(body) if method == "POST" else self._metadata() if verb else self._status()
        return json.dumps(reply, ensure_ascii=False).encode()
