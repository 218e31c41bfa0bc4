"""Guards a run's folder: one run at a time, one model and dataset for good, and nothing else overwritten."""

import contextlib
import fcntl
import json
from collections.abc import Iterator

from etils import epath
from ml_collections import ConfigDict

from evinsmos_jax.errors import InputError
from evinsmos_jax.models.weights import WEIGHTS_FILE
from evinsmos_jax.training.configuration import flatten

FORMAT_VERSION = 1
CHECKPOINTS = "checkpoints"
_RECORD, _LOCK = "run.json", "run.lock"
_FIXED = ("seed", "model.", "data.", "train.batch_size")
_FREE = (
    "model.threshold",
    "data.workers",
    "data.prepare_command",
    "data.eval_dir",
    "data.eval_window_fraction",
)


def check_workdir(workdir: epath.Path, config: ConfigDict) -> None:
    """Refuses a folder that holds other files, or the checkpoints of another model or other data."""
    record = workdir / _RECORD
    if not record.exists():
        ours = (_LOCK, f"{_RECORD}.partial")
        if workdir.exists() and any(entry.name not in ours for entry in workdir.iterdir()):
            raise InputError(f"{workdir} holds files that are not a training run's; give another --workdir")
        return
    try:
        stored = json.loads(record.read_text())
        version, before = int(stored["format_version"]), dict(stored["config"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{record} is damaged; restore it, or give another --workdir") from None
    if version > FORMAT_VERSION:
        raise InputError(f"{record} has format version {version}; upgrade evinsmos-jax")
    if not (workdir / WEIGHTS_FILE).exists() and not any((workdir / CHECKPOINTS).glob("[0-9]*")):
        return  # Nothing was trained here yet.
    changes = [
        f"{key} was {before[key]!r} and is now {value!r}"
        for key, value in _as_stored(config).items()
        if key.startswith(_FIXED) and key not in _FREE and before.get(key, value) != value
    ]
    if changes:
        raise InputError(
            f"{workdir} holds another run: {'; '.join(changes)}. Undo that, or give a new --workdir "
            f"(--config.train.init_from={workdir} starts it from these weights)"
        )


@contextlib.contextmanager
def claim(workdir: epath.Path, config: ConfigDict) -> Iterator[None]:
    """Holds the folder for this run. The lock ends with the process, however that ends. A bucket has none."""
    workdir.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        if "://" not in str(workdir):
            lock = stack.enter_context((workdir / _LOCK).open("a"))
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(
                    f"{workdir} is in use by another run; stop it, or give another --workdir"
                ) from None
        check_workdir(workdir, config)
        partial = workdir / f"{_RECORD}.partial"
        partial.write_text(
            json.dumps({"format_version": FORMAT_VERSION, "config": _as_stored(config)}, indent=1)
        )
        partial.replace(workdir / _RECORD)
        yield


def _as_stored(config: ConfigDict) -> dict:
    values = flatten(config)
    if values["data.dir"]:
        values["data.dir"] = str(epath.Path(values["data.dir"]).resolve())
    return json.loads(json.dumps(values))
