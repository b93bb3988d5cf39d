"""Pointing the S3 client of the test's own process at an endpoint on this machine."""

import os
from contextlib import contextmanager

import pytest

from boostyard_app.storage import s3


@contextmanager
def s3_environment(variables):
    """Within the block, have the S3 client see `variables`, and none of the machine's settings.

    A variable whose value is None is left unset.
    """
    isolated = {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("AWS_") or name.lower().endswith("_proxy"):
                patch.delenv(name)
        for name, value in (isolated | variables).items():
            if value is not None:
                patch.setenv(name, str(value))
        s3.reconnect()
        try:
            yield
        finally:
            s3.reconnect()
