"""Masking the secrets of URLs in sources, messages and JSON values."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scenefind.errors import InputError
from scenefind.plugin_config.settings import Settings
from scenefind.redaction import SecretUrl, build_placeholder, redact_json, redact_url
from scenefind.schemas.assets import Asset

SECRET = "hunter2"


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://me:pa/ss@host/a.jpg", "https://***@host/a.jpg"),
        ("https://me:p@ss@host/a.jpg", "https://***@host/a.jpg"),
        ("https://host/my pets/a.jpg?w=7&token=abc", "https://host/my pets/a.jpg?w=7&token=***"),
        ("https://host/a.jpg?0123456789abcdef01", "https://host/a.jpg?***"),
        ("https://host/a.jpg;jsessionid=ab", "https://host/a.jpg;jsessionid=***"),
        ("https://host/a.jpg?w=1;token=abc", "https://host/a.jpg?w=***"),
        ("//me:pw@host/a.jpg?token=abc", "//***@host/a.jpg?token=***"),
        ("https://host/a.jpg#access_token=ab", "https://host/a.jpg#access_token=***"),
        ("https://host/resize?u=https%3A%2F%2Fme%3Apw%40cdn%2Fa.jpg", "https://host/resize?u=***"),
    ],
)
def test_redact_url_masks_secret(url, expected):
    assert redact_url(url) == redact_url(build_placeholder(url)) == expected


@pytest.mark.parametrize(
    "source",
    [
        "http://host:8080/logo@2x.png",
        "https://host/get?file=holiday_photo_2024.jpg&w=100",
        "s3://bucket/Tom&Jerry_and_all_their_friends/year=2024/a",
        "/photos/a.jpg?token=abc",
    ],
)
def test_redact_url_keeps_source_without_secret(source):
    assert redact_url(source) == build_placeholder(source) == source


@given(st.text("ab1:/@?&=#;. *", max_size=30))
def test_asset_keeps_location_and_shows_only_redacted_source(suffix):
    url = f"https://user:{SECRET}@host/{suffix}"
    asset = Asset("id", url)
    assert (asset.location, redact_url(asset.source)) == (url, asset.source)
    assert SECRET not in f"{asset} {asset!r} {asset.secret_url}"


def test_secret_url_is_not_printed_or_serialized():
    url = f"https://user:{SECRET}@host/a.jpg"
    assert SECRET not in f"{InputError(f'{url} is invalid')} {Settings.load(url=url, broker=url)!r}"
    with pytest.raises(TypeError):
        json.dumps(SecretUrl(url))


def test_url_with_space_is_redacted_in_error_and_json():
    url = f"https://host/my pets/a.jpg?token={SECRET}"
    assert str(InputError(f"For {url} add a flag")) == "For https://host/my pets/a.jpg?token=*** add a flag"
    assert redact_json({"page": [url]}) == {"page": ["https://host/my pets/a.jpg?token=***"]}
