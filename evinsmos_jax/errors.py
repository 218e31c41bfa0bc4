"""The error for input that a user can correct, and how commands report it."""

import contextlib
import logging
import signal
import sys
import threading
from collections.abc import Collection, Iterator


class InputError(ValueError):
    """Bad input. The message is one line that names the file, the value and the fix."""


def check_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"{name} is {value!r}; choose from {', '.join(choices)}")


@contextlib.contextmanager
def command_line() -> Iterator[None]:
    """Shows the package's log, and turns bad input into one line and a non-zero exit."""
    log = logging.getLogger("evinsmos_jax")
    handler = logging.StreamHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        with _exit_on_sigterm():
            yield
    except (InputError, OSError) as error:
        print("error:", " ".join(str(error).splitlines()), file=sys.stderr)
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    finally:
        log.removeHandler(handler)
        log.propagate = True


@contextlib.contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """Makes SIGTERM unwind the stack as Ctrl-C does, so that files are closed and drafts removed."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, before)
        yield
