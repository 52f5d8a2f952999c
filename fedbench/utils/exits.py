"""How a command ends: bad input, warnings, a full disk and signals, each as one plain line."""

import io
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from fedbench.utils.errors import InputError

CRASHED, BAD_INPUT, INTERRUPTED, TERMINATED = 1, 2, 130, 143


@contextmanager
def plain_messages(interrupted: str = "nothing was changed") -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A log file on Windows may not be able to encode characters such as ∞.
        sys.stdout.reconfigure(errors="backslashreplace")
    # A cluster scheduler sends SIGTERM before it takes the machine away.
    before = signal.signal(signal.SIGTERM, _terminate)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: typer.echo(f"warning: {message}", err=True)
        try:
            yield
        except InputError as error:
            typer.echo(f"error: {error}", err=True)
            raise typer.Exit(BAD_INPUT) from None
        except OSError as error:
            from fedbench.utils.disk import is_full

            if not is_full(error):
                raise
            typer.echo(f"error: {error.strerror}", err=True)
            raise typer.Exit(CRASHED) from None
        except KeyboardInterrupt as cause:
            was_terminated = isinstance(cause, _Terminated)
            typer.echo(
                f"{'terminated' if was_terminated else 'interrupted'}: {interrupted}", err=True
            )
            raise typer.Exit(TERMINATED if was_terminated else INTERRUPTED) from None
        finally:
            signal.signal(signal.SIGTERM, before)


class _Terminated(KeyboardInterrupt):
    pass


def _terminate(*_: object) -> None:
    raise _Terminated
