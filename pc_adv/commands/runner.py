"""Starting and ending a command."""

import gc
import os
import platform
import shlex
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import typer

import pc_adv
from pc_adv.commands import messages
from pc_adv.support import processor
from pc_adv.support.errors import InputError
from pc_adv.support.resources import shortage
from pc_adv.support.terminal import log, quiet

NOT_ROBUST, BAD_INPUT = 1, 2
_MEMORY_AS_NEEDED = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def make_app(description: str) -> typer.Typer:
    """An empty command group with `--version`."""
    app = typer.Typer(
        help=description,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )

    def print_version(wanted: bool) -> None:
        if wanted:
            print(pc_adv.__version__)
            raise typer.Exit

    @app.callback()
    def _(version: bool = typer.Option(False, "--version", callback=print_version, help="Print it.")) -> None: ...

    return app


def run(app: typer.Typer, name: str, arguments: Sequence[str] | None) -> None:
    """Run a command. Its context's `obj` is the command line. Bad input ends in one message and exit status 2."""
    command = typer.main.get_command(app)
    line = shlex.join([name, *(sys.argv[1:] if arguments is None else arguments)])
    with messages.shown(_flags_of(command)):
        try:
            command(args=arguments, prog_name=name, obj=line)
        except Exception as error:
            if (message := _message_for(error)) is None:
                raise
            log.error(f"Error: {message}")
            sys.exit(BAD_INPUT)


def _flags_of(group: Any) -> Iterator[str]:
    for command in getattr(group, "commands", {}).values():
        yield from (flag for parameter in command.params for flag in parameter.opts)
        yield from _flags_of(command)


def _message_for(error: Exception) -> str | None:
    """None for an error that is our own fault, which keeps its traceback."""
    if message := shortage(error):
        return message
    if isinstance(error, OSError):
        return f"cannot use {error.filename}: {error.strerror}." if error.filename else f"{error}."
    return str(error) if isinstance(error, InputError) else None


def start_backend(*, tensorflow_only: bool = False) -> None:
    """Import TensorFlow, or JAX if KERAS_BACKEND names it, without its start-up chatter.

    Set TF_CPP_MIN_LOG_LEVEL=0 to see that. Only commands call this, and a variable that the user has set stays.
    """
    if tensorflow_only or not os.environ.get("KERAS_BACKEND"):
        os.environ["KERAS_BACKEND"] = "tensorflow"
    for name, value in _MEMORY_AS_NEEDED.items():
        os.environ.setdefault(name, value)
    if platform.machine().lower() in ("x86_64", "amd64"):  # TensorFlow leaves it off on some of these that gain.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "0" or "keras" in sys.modules:
        return
    # Importing and tracing make objects by the million, which the collector would walk again and again.
    gc.set_threshold(50_000)
    with quiet():
        from pc_adv import backend

        gpus = backend.device_names()  # The search for GPUs talks too.
    gc.freeze()
    if not gpus and processor.has_nvidia_gpu():
        extra = "pc-adv[cuda]" if backend.NAME == "tensorflow" else "jax[cuda12]"
        log.info(f'This machine has an NVIDIA GPU, but only its CPU is in use. For the GPU: pip install "{extra}"')
