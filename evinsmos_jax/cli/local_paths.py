"""Refuses a bucket where a command takes only local files."""

import argparse
import re
from pathlib import Path

from evinsmos_jax.errors import InputError


def refuse_urls(args: argparse.Namespace) -> None:
    """An option of type `Path` would take gs://bucket for a local folder named `gs:`."""
    for value in vars(args).values():
        if isinstance(value, Path) and re.match(r"(gs|s3|https?):/", str(value)):
            raise InputError(
                f"{str(value).replace(':/', '://', 1)} is not a local path, which this option needs; "
                "give one, and copy the files with `gcloud storage cp --recursive`"
            )
