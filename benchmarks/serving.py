"""What `serve` adds to its SavedModel's latency, and how it bears eight clients.

    python benchmarks/serving.py capsnext_mnist=docs/digit.jpg run=photo.jpg

The SavedModel runs in a session in this process, which is quicker than `tf.saved_model.load`. It takes turns with one
client on an open connection. The server's memory is read after the first sixth of the load, and at its end.
"""

import argparse
import base64
import concurrent.futures
import contextlib
import http.client
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil
from recording import record
from timing import seconds

import keras_capsules as kc
from keras_capsules.serving.servable import Servable

CLIENTS = 8
HEADER = ["model", "input", "SavedModel ms", "REST ms", "added ms"]
LOAD_HEADER = ["model", "seconds", "requests", "errors", "median ms", "MB at first", "MB at the end"]


@contextlib.contextmanager
def server(folder: Path) -> Iterator[tuple[int, psutil.Process]]:
    command = [sys.executable, "-m", "keras_capsules", "serve", folder, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield int(re.search(r":(\d+)/", process.stdout.readline())[1]), psutil.Process(process.pid)
        finally:
            process.terminate()


def post(connection: http.client.HTTPConnection, body: bytes) -> str:
    connection.request("POST", "/v1/models/model:predict", body)
    return json.load(connection.getresponse())["predictions"][0]["class_name"]


def client(port: int, bodies: list[bytes], expected: str, until: float) -> list[float | None]:
    """Each request's seconds, or None if it has failed or has had another answer."""
    connection, times = http.client.HTTPConnection("127.0.0.1", port), []
    while (start := time.perf_counter()) < until:
        try:
            is_right = post(connection, bodies[len(times) % len(bodies)]) == expected
        except (OSError, KeyError, ValueError, http.client.HTTPException):
            is_right = False
            connection.close()
        times.append(time.perf_counter() - start if is_right else None)
    return times


def load(port: int, process: psutil.Process, bodies: list[bytes], expected: str, duration: float) -> list[object]:
    with concurrent.futures.ThreadPoolExecutor(CLIENTS) as pool:
        until = time.perf_counter() + duration
        clients = [pool.submit(client, port, bodies, expected, until) for _ in range(CLIENTS)]
        time.sleep(duration / 6)
        first = process.memory_info().rss
        times = [each for future in clients for each in future.result()]
    memory = (round(size / 1e6) for size in (first, process.memory_info().rss))
    return [duration, len(times), times.count(None), f"{1e3 * statistics.median(filter(None, times)):.1f}", *memory]


def measured(source: str, image: Path, duration: float) -> tuple[list[list[object]], list[object]]:
    name, rows, bodies = kc.models.zoo.resolve(source).name, [], []
    name = source if source in kc.list_pretrained() else name
    with tempfile.TemporaryDirectory() as folder, server(version := kc.serving.export(source, folder)) as running:
        servable, connection = Servable(version), http.client.HTTPConnection("127.0.0.1", running[0])
        file, pixels = image.read_bytes(), kc.data.read_images([image], servable.spec)
        for title, signature, inputs, instances in (
            ("a file", "serve_encoded", np.array([file], object), [{"b64": base64.b64encode(file).decode()}]),
            (f"{pixels.size:,} numbers", "serving_default", pixels, pixels.tolist()),
        ):
            bodies.append(json.dumps({"signature_name": signature, "instances": instances}).encode())
            works = (lambda x=inputs, key=signature: servable.run(x, key)), lambda: post(connection, bodies[-1])
            alone, served = seconds(*works, rounds=40, least=0.05)
            rows.append([name, title, *(f"{1e3 * each:.1f}" for each in (alone, served, served - alone))])
        return rows, [name, *load(*running, bodies, post(connection, bodies[0]), duration)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", nargs="+", metavar="MODEL=IMAGE")
    parser.add_argument("--seconds", type=int, default=60)
    arguments = parser.parse_args()
    pairs = (pair.split("=") for pair in arguments.pairs)
    latencies, loads = zip(*(measured(source, Path(image), arguments.seconds) for source, image in pairs))
    record("serving_latency", HEADER, [row for rows in latencies for row in rows])
    record("serving_load", LOAD_HEADER, loads)
