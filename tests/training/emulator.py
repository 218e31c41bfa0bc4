"""A Cloud Storage emulator on loopback, and the settings that keep every client from looking elsewhere."""

import contextlib
import json
import re
import socket
import subprocess
import sys
import time
from unittest import mock

import fsspec.config
import google.auth
import pytest

BUCKET = "test-bucket"


def point_clients_at(patch, address):
    """For this process and its children. No client looks for credentials or a metadata server."""
    variables = dict.fromkeys(
        (
            "STORAGE_EMULATOR_HOST",  # gcsfs and google-cloud-storage
            "CLOUD_STORAGE_EMULATOR_ENDPOINT",  # ArrayRecord
            "TENSORSTORE_GCS_HTTP_URL",
        ),
        f"http://{address}",
    )
    variables |= dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"), address)
    variables |= {"NO_GCE_CHECK": "true", "GCSFS_NO_TELEMETRY": "1", "EPATH_USE_TF": "false", "no_proxy": "*"}
    variables |= {"ARRAY_RECORD_GCS_TRANSPORT": "http", "FSSPEC_GCS": json.dumps({"token": "anon"})}
    for name, value in variables.items():
        patch.setenv(name, value)
    patch.setitem(fsspec.config.conf, "gcs", {"token": "anon"})
    patch.setattr(google.auth, "default", mock.Mock(side_effect=AssertionError("looked for credentials")))


@contextlib.contextmanager
def running():
    """Serves `BUCKET` from memory."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, __file__, str(port)]
    with (
        pytest.MonkeyPatch.context() as patch,
        subprocess.Popen(command, stderr=subprocess.DEVNULL) as server,
    ):
        try:
            point_clients_at(patch, f"127.0.0.1:{port}")
            while not _listens(port):
                assert server.poll() is None, "the emulator did not start"
                time.sleep(0.05)
            yield
        finally:
            server.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _serve(port):
    """The emulator ignores `Range: bytes=-N`, with which ArrayRecord asks for the end of a shard."""
    from gcp_storage_emulator.handlers import objects
    from gcp_storage_emulator.server import create_server

    def download(request, response, storage, *arguments, real=objects.download, **options):
        if last := re.fullmatch(r"bytes=-(\d+)", request.get_header("range", "")):
            size = len(storage.get_file(request.params["bucket_name"], request.params["object_id"]))
            request._request_handler.headers.replace_header("range", f"bytes={max(size - int(last[1]), 0)}-")
        real(request, response, storage, *arguments, **options)

    objects.download = download
    create_server("127.0.0.1", port, in_memory=True, default_bucket=BUCKET).run()


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
