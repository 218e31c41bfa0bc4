"""Preparation in worker processes, which large sources get."""

import functools

import numpy as np
import pytest

from evinsmos_jax import InputError
from evinsmos_jax.data.prepare import preparation, writer
from evinsmos_jax.data.prepare.shards import Job
from evinsmos_jax.data.records import Dataset
from evinsmos_jax.recordings.evimo import evimo_sequence
from tests.data_prep.evimo_fixture import write_evimo


def test_processes_store_what_threads_do_and_pass_errors_on(tmp_path, monkeypatch):
    write_evimo(tmp_path / "raw", frames=4)
    folders = sorted(tmp_path.glob("raw/*/*/txt/seq_*"))[:2]
    jobs = [Job(str(i), "train", functools.partial(evimo_sequence, f), [f]) for i, f in enumerate(folders)]
    expected = writer.write_dataset(jobs, tmp_path / "threads")

    monkeypatch.setattr(preparation, "CORES", 2)
    monkeypatch.setattr(preparation, "_PROCESS_BYTES", 0)
    monkeypatch.setattr(preparation.Preparation, "_report", None)  # So that no thread could do the work.
    assert writer.write_dataset(jobs, tmp_path / "processes") == expected
    threads, processes = (Dataset(tmp_path / name, "train") for name in ("threads", "processes"))
    for a, b in zip(threads.places, processes.places, strict=True):
        np.testing.assert_array_equal(threads.read(a).grid(), processes.read(b).grid())

    (folders[1] / "meta.txt").write_text("{")
    with pytest.raises(InputError, match=r"sequence 1: .*meta\.txt"):
        writer.write_dataset(jobs, tmp_path / "broken")
