"""Refusals that every reader makes in the same words."""

import contextlib
from collections.abc import Iterator

from evinsmos_jax.errors import InputError
from evinsmos_jax.events.stream import MAX_SIDE


@contextlib.contextmanager
def refusing(path: object, kind: str = "", *library_errors: type[BaseException]) -> Iterator[None]:
    """Makes every `InputError` name `path`, and turns the errors of a decoder for `kind` into one."""
    try:
        yield
    except InputError as error:
        if str(path) in str(error):
            raise
        raise InputError(f"{path}: {error}") from None
    except library_errors as error:
        reason = " ".join(str(error).split())[:200] or type(error).__name__
        raise InputError(
            f"{path} cannot be read as {kind} ({reason}); check that it is one, and that it is whole"
        ) from None


def format_size(shape: tuple[int, ...]) -> str:
    """Height by width, as `--size` takes it."""
    return f"{shape[0]}x{shape[1]}"


def check_size(source: object, size: tuple[int, int]) -> tuple[int, int]:
    """`size`, unless no sensor could have that (height, width)."""
    if not all(0 < side <= MAX_SIDE for side in size):
        raise InputError(f"{source} gives a size of {format_size(size)}; sides run from 1 to {MAX_SIDE}")
    return size
