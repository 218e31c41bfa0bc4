"""The options that join a run. JAX's own start is replaced, so nothing here opens a socket."""

from unittest import mock

import jax
import pytest

from evinsmos_jax.errors import InputError
from evinsmos_jax.training.hosts import connect


@pytest.fixture(autouse=True)
def initialize(monkeypatch):
    monkeypatch.setattr(jax.distributed, "initialize", mock.Mock())
    return jax.distributed.initialize


def test_one_machine_looks_for_no_others(initialize):
    connect(None, None, None)
    initialize.assert_not_called()


def test_an_explicit_coordinator_listens_at_its_address_alone_and_detects_nothing(initialize):
    connect("127.0.0.1:1234", 2, 1)
    assert initialize.call_args.args == ("127.0.0.1:1234", 2, 1)
    expected = {"cluster_detection_method": "deactivate", "coordinator_bind_address": "127.0.0.1:1234"}
    assert expected.items() <= initialize.call_args.kwargs.items()


def test_auto_leaves_the_addresses_to_jax(initialize):
    connect("auto", None, None)
    initialize.assert_called_once_with(shutdown_timeout_seconds=30)
    initialize.side_effect = ValueError("coordinator_address should be defined.")
    with pytest.raises(InputError, match="this is no TPU pod or SLURM job; give --coordinator=HOST:PORT"):
        connect("auto", None, None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((None, 2, 0), "--processes and --process-id go with --coordinator=HOST:PORT"),
        (("127.0.0.1", 2, 0), "--coordinator is '127.0.0.1'; give HOST:PORT"),
        (("127.0.0.1:70000", 2, 0), "give HOST:PORT"),
        (("127.0.0.1:1234", 2, None), "--processes is 2 and --process-id is None"),
        (("127.0.0.1:1234", 2, 2), "--processes is 2 and --process-id is 2"),
    ],
)
def test_bad_options_are_refused(initialize, options, message):
    with pytest.raises(InputError, match=message):
        connect(*options)
    initialize.assert_not_called()
