"""`serve`: TF Serving's REST API and a page for one model, in one process."""

import contextlib
import gc
import importlib.util
import ipaddress
import os
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from keras_capsules._utils.log import note
from keras_capsules.inference.scoring import usable
from keras_capsules.serving import export

if TYPE_CHECKING:
    import uvicorn


def _bound(host: str, port: int) -> socket.socket:
    if not 0 <= port < 2**16:
        raise ValueError(f"--port must be from 0 to 65535, but is {port}.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "That host is unknown"
        raise OSError(f"Cannot listen on {host}, port {port}: {cause}. Choose another --host or --port.") from error
    # Connections inherit this. Without it, a reply's body waits 40 ms for the acknowledgement of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextlib.contextmanager
def prepared(source: str) -> Iterator["uvicorn.Server"]:
    """The server for a pretrained name, a `.keras` file, a run or an export. It leaves no file behind."""
    with tempfile.TemporaryDirectory(prefix="keras-capsules-") as name:
        folder = Path(name)
        # Gradio takes these from the environment alone.
        os.environ.update(GRADIO_ANALYTICS_ENABLED="False", GRADIO_TEMP_DIR=str(folder / "uploads"))
        from keras_capsules.serving import servable

        if version := servable.version_in(Path(source).expanduser()):
            model, loaded = None, servable.Servable(version)
        else:
            model = usable(source)
            note("Exporting the model to a temporary SavedModel.")
            with tempfile.TemporaryDirectory(dir=folder) as exports:
                loaded = servable.Servable(export(model, exports))
        import uvicorn

        from keras_capsules.serving import gate, page, rest, uploads

        files, path = uploads.Uploads(folder / "uploads"), Path(source).expanduser().resolve()
        title = path.parent.name if path.name == "model.keras" or path.name.isdecimal() else path.name
        application = gate.Gate(rest.Api(loaded), page.application(title, loaded, model, files), files)
        options = {"log_level": "warning", "ws": "none", "timeout_graceful_shutdown": 2}
        with files.swept():
            yield uvicorn.Server(uvicorn.Config(application, **options))  # type: ignore[arg-type]


def serve(source: str, host: str, port: int) -> None:
    """Prints the addresses once the model is ready, and answers until it is interrupted."""
    if not importlib.util.find_spec("gradio"):
        raise ImportError('serve needs Gradio: pip install "keras-capsules[serve]"')
    with _bound(host, port) as listener, prepared(source) as server:
        address, port = ipaddress.ip_address(listener.getsockname()[0]), listener.getsockname()[1]
        if not address.is_loopback:
            note(f"warning: The server has no authentication. Whoever reaches port {port} can use the model.")
        shown = socket.gethostname() if address.is_unspecified else f"[{host}]" if ":" in host else host
        print(f"Page: http://{shown}:{port}/\nREST API: http://{shown}:{port}/v1/models/model", flush=True)
        gc.freeze()  # or else the lists of each large request would make the collector walk through all the imports
        note("Press Ctrl+C to stop.")
        with contextlib.suppress(KeyboardInterrupt):
            server.run([listener])
