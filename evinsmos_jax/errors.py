"""The error for input that a user can correct, and how commands report it."""

import contextlib
import logging
import sys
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
        yield
    except (InputError, OSError) as error:
        print("error:", " ".join(str(error).splitlines()), file=sys.stderr)
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    finally:
        log.removeHandler(handler)
        log.propagate = True
