"""Guards a run's folder: one run at a time, one model and dataset for good, and nothing else overwritten."""

import contextlib
import errno
import fcntl
import json
import logging
from collections.abc import Iterator
from typing import IO

from etils import epath
from ml_collections import ConfigDict

from evinsmos_jax.buckets import entries, in_bucket, write_whole
from evinsmos_jax.errors import InputError
from evinsmos_jax.models.architectures import ARCHITECTURES
from evinsmos_jax.models.weights import WEIGHTS_FILE
from evinsmos_jax.presets import flatten
from evinsmos_jax.training.checkpoints import saved_steps

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
"""Version 2 added `data.min_clip_pixels`, which changes the batches, and the keys below."""
_VERSION_1_LOSS = {"loss.contrastive": "clips", "loss.photometric_gain": 1.0}
TRAINING_MINIMUMS = ("min_object_pixels", "min_clip_pixels")
"""The parts of a protocol that decide the batches, and so last as long as the run."""
CHECKPOINTS = "checkpoints"
_RECORD, _LOCK = "run.json", "run.lock"
_NO_LOCKS = (errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOLCK)  # As from Lustre, or some NFS.
_FIXED = ("seed", "dataset", "model.", "data.", "loss.", "train.batch_size", "train.init_from")
_FREE = (
    "model.threshold",
    "data.dir",  # "dataset" tells whether it holds the same data.
    "data.workers",
    "data.prepare_command",
    "data.eval_dir",
    "data.eval_window_fraction",
    "data.min_frame_pixels",
    "data.benchmark",  # The minimums that it stands for are recorded.
    "loss.matcher",
)


class Workdir:
    """The folder of a run of this config, on the dataset with this description. Making one writes nothing."""

    def __init__(self, path: epath.Path, config: ConfigDict, dataset: str) -> None:
        self.path = path
        self._settings = json.loads(json.dumps(flatten(config) | {"dataset": dataset}))
        self.recorded = self._check()
        """The settings that last trained here, by dotted key."""

    @property
    def resumes(self) -> bool:
        return bool(saved_steps(self.path / CHECKPOINTS))

    @contextlib.contextmanager
    def claim(self) -> Iterator[bool]:
        """Holds the folder, and tells whether that took a lock: a bucket and some file systems have none."""
        with contextlib.ExitStack() as stack:
            locked = False
            if not in_bucket(self.path):
                self.path.mkdir(parents=True, exist_ok=True)
                locked = self._lock(stack.enter_context((self.path / _LOCK).open("a")))
            self.recorded = self._check()  # Another run may have come and gone since the first look.
            if not self.resumes:
                self.record()
            yield locked

    def _lock(self, file: IO) -> bool:
        """Locks the file until it is closed or the process ends. False on a file system without locks."""
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"{self.path} is in use by another run; stop it, or give another --workdir"
            ) from None
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            log.warning("%s has no file locks, so a second run there would not be refused", self.path)
            return False
        return True

    def record(self) -> None:
        """Makes this run's settings the folder's."""
        if ARCHITECTURES[self._settings["model.architecture"]].has_cross_modal_features:
            # A run of version 1 may change these, and is told so.
            self.recorded = _VERSION_1_LOSS | self.recorded
        if changes := self._changes():
            log.info("Going on with other settings: %s", "; ".join(changes.values()))
        with writing(self.path / _RECORD):
            record = {"format_version": FORMAT_VERSION, "config": self._settings}
            write_whole(self.path / _RECORD, json.dumps(record, indent=1).encode())
        self.recorded = self._settings

    def _check(self) -> dict:
        """Refuses a folder that holds other files, or the checkpoints of another model or other data."""
        folder, record = self.path, self.path / _RECORD
        if not record.exists():
            ours = (_LOCK, f"{_RECORD}.partial")
            if folder.exists() and (not folder.is_dir() or any(e.name not in ours for e in entries(folder))):
                raise InputError(f"{folder} holds data that is not a training run's; give another --workdir")
            return self._settings
        self.recorded = _read_record(record)
        anew = f"give a new --workdir (--config.train.init_from={folder} starts it from these weights)"
        if not self.resumes:
            if (folder / WEIGHTS_FILE).exists():
                raise InputError(f"{folder} has trained weights but no checkpoint to resume; {anew}")
            return self._settings
        changes = [
            text for key, text in self._changes().items() if key.startswith(_FIXED) and key not in _FREE
        ]
        if changes:
            raise InputError(f"{folder} holds another run: {'; '.join(changes)}. Undo that, or {anew}")
        return self.recorded

    def _changes(self) -> dict[str, str]:
        return {
            key: f"{key} was {self.recorded[key]!r} and is now {value!r}"
            for key, value in self._settings.items()
            if self.recorded.get(key, value) != value
        }


def resumed_settings(folder: epath.Path) -> dict:
    """The settings of the run that would resume in this folder, by dotted key. Empty if there is none."""
    resumes = (folder / _RECORD).exists() and saved_steps(folder / CHECKPOINTS)
    return _read_record(folder / _RECORD) if resumes else {}


def kept_minimums(folder: epath.Path) -> dict[str, int]:
    """The `TRAINING_MINIMUMS` among the `resumed_settings`."""
    recorded = resumed_settings(folder)
    return {key: recorded.get(f"data.{key}", 0) for key in TRAINING_MINIMUMS if recorded}


def _read_record(path: epath.Path) -> dict:
    """The settings in a `run.json`, by dotted key."""
    try:
        stored = json.loads(path.read_text())
        version, settings = int(stored["format_version"]), dict(stored["config"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged; restore it, or give another --workdir") from None
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}; upgrade evinsmos-jax")
    return {"data.min_clip_pixels": 0} | settings  # Runs of version 1 trained on every clip.


@contextlib.contextmanager
def writing(path: epath.Path) -> Iterator[None]:
    """Turns a failure to write, such as a full disk, into advice."""
    try:
        yield
    except Exception as error:
        # TensorStore reports a full disk as a ValueError, and a bucket's client has errors of its own.
        if not isinstance(error, OSError | ValueError) and not in_bucket(path):
            raise
        if isinstance(error, FileNotFoundError) and in_bucket(path):
            raise InputError(f"could not write {path}; check that its bucket exists") from None
        reason = "No space left on device" if "No space left" in str(error) else str(error)[:200]
        raise InputError(
            f"could not write {path} ({reason}); earlier checkpoints are whole, "
            "so put that right and run the same command again"
        ) from None
