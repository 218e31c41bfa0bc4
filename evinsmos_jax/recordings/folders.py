"""Lists a folder's files, and reads the numbers in their names."""

import re
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path

_NUMBER = re.compile(r"(\d+(?:\.\d+)?)")


def files_in(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """The files with these suffixes, less hidden ones, with `2` before `10` and `0.15` before `0.2`."""

    def by_number(path: Path) -> list[Decimal | str]:
        return [Decimal(part) if n % 2 else part for n, part in enumerate(_NUMBER.split(path.stem))]

    files = (path for path in sorted(folder.iterdir()) if path.suffix.lower() in suffixes)
    return sorted((path for path in files if path.name[0] != "." and path.is_file()), key=by_number)


def folders_in(folder: Path) -> list[Path]:
    """The folders directly inside this one, less hidden ones."""
    return [path for path in sorted(folder.iterdir()) if path.is_dir() and path.name[0] != "."]


def child(folder: Path, name: str) -> Path:
    """The folder's entry of this lower-case name, in whatever case it is spelt. It need not exist."""
    if (folder / name).exists() or not folder.is_dir():
        return folder / name
    return min((path for path in folder.iterdir() if path.name.lower() == name), default=folder / name)


def counters(files: Sequence[Path]) -> list[Decimal] | None:
    """The number that tells each file from the others, as 3 does in `cam1_003.png`. None if unclear."""
    numbers = [list(map(Decimal, _NUMBER.findall(path.stem))) for path in files]
    if len(set(map(len, numbers))) != 1:
        return None
    columns = set(zip(*numbers, strict=True))
    candidates = [column for column in columns if len(set(column)) > 1] or list(columns)
    return list(candidates[0]) if len(candidates) == 1 else None
