"""Tests the errors for missing optional dependencies."""

import sys

import pytest

from scenefind.errors import SourceError
from scenefind.media import remote


def test_s3_client_without_boto3_reports_install_commands(monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    remote._create_s3_client.cache_clear()
    with pytest.raises(SourceError, match=r"`scripts/setup aws` or `uv tool install .*'\.\[aws]'`"):
        remote._create_s3_client(None)
