"""URL parsing and request authentication."""

import sys

import pytest

from scenefind.engine.client import connect_engine
from scenefind.engine.endpoints import parse_urls
from scenefind.errors import InputError, SetupError
from scenefind.plugin_config.settings import Settings


def test_parse_urls_keeps_prefix_and_extracts_credentials():
    endpoints, credentials = parse_urls("https://me:a/b#c,d%40@one.example/os/, http://[::1]:9201")
    assert [endpoint.url for endpoint in endpoints] == ["https://one.example/os", "http://[::1]:9201"]
    assert (endpoints[0].port, credentials) == (443, "me:a/b#c,d@")


@pytest.mark.parametrize("url", ["me:hunter2@host:9200", "http://me:hunter2@host:port", "ftp://host", "http://a,b"])
def test_parse_urls_rejects_invalid_url_without_exposing_password(url):
    with pytest.raises(InputError, match="SCENEFIND_URL must look like") as exc_info:
        parse_urls(url)
    assert "hunter2" not in str(exc_info.value)


def test_configuration_rejects_opensearch_serverless():
    with pytest.raises(InputError, match=r"OpenSearch Serverless \(aoss\) is not supported"):
        Settings.load(aws_service="aoss")
    with pytest.raises(InputError, match=r"OpenSearch Serverless \(aoss\) is not supported"):
        parse_urls("https://collection.eu-west-1.aoss.amazonaws.com")


@pytest.mark.parametrize("api_key", ["id:secret", "aWQ6c2VjcmV0"])
def test_connect_sends_encoded_api_key(stub, api_key):
    connect_engine(stub.build_settings(engine_api_key=api_key))
    assert stub.requests[-1].headers["authorization"] == "ApiKey aWQ6c2VjcmV0"


def test_connect_with_aws_region_signs_requests(stub, monkeypatch):
    pytest.importorskip("botocore")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "FAKEKEY")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "fake")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    stub.info_response = (200, {"version": {"number": "7.10.2"}, "tagline": "The OpenSearch Project"})
    client = connect_engine(stub.build_settings(aws_region="eu-west-1"))
    assert (client.flavor, client.version) == ("opensearch", ())
    signature = stub.requests[-1].headers["authorization"]
    assert signature.startswith("AWS4-HMAC-SHA256 Credential=FAKEKEY/") and "/eu-west-1/es/" in signature


def test_connect_without_botocore_reports_install_commands(stub, monkeypatch):
    for module_name in ("botocore", "botocore.exceptions", "botocore.session"):
        monkeypatch.setitem(sys.modules, module_name, None)
    with pytest.raises(SetupError, match=r"`scripts/setup aws`, or `uv tool install .*'\.\[aws]'`"):
        connect_engine(stub.build_settings(aws_region="eu-west-1"))
