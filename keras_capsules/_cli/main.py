"""Runs a command, and turns each mistake into one line."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from keras_capsules._cli import startup
from keras_capsules._cli.parser import build_parser
from keras_capsules._utils.errors import OutOfMemory
from keras_capsules._utils.signals import unwinding_on_sigterm


def _one_line(message: Any) -> str:
    return " ".join(str(message).split())


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    arguments = build_parser().parse_args(argv)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Windows pipes would refuse names in other scripts
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        startup.choose_defaults(arguments.command)
        imports = getattr(arguments, "imports", ())
        startup.import_quietly(runs_users_code=bool(imports))
        from keras_capsules._cli import commands
        from keras_capsules._utils import log

        with warnings.catch_warnings(), unwinding_on_sigterm():
            warnings.filterwarnings("ignore", category=FutureWarning)
            warnings.showwarning = lambda message, *_, **__: log.note(f"warning: {_one_line(message)}")
            for module in imports:
                startup.import_users(module)
            return getattr(commands, arguments.command)(arguments) or 0
    except KeyboardInterrupt:
        resumes = arguments.command in ("train", "compare")
        print(
            "Interrupted." + resumes * " The same command resumes after the last whole epoch.",
            file=sys.stderr,
        )
        return 130
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        if isinstance(error, (OutOfMemory, ValueError, OSError, FloatingPointError, ImportError)):
            message = _one_line(error)
        elif isinstance(error, MemoryError) or type(error).__name__ in ("ResourceExhaustedError", "OutOfMemoryError"):
            message = "Out of memory. Use a smaller --batch-size, --image-size or --width."
        else:
            raise
        print(f"error: {message}", file=sys.stderr)
        return 1
