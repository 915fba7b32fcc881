"""Resolving URLs with secrets to asset ids."""

from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest

from scenefind.errors import InputError
from scenefind.training.asset_resolver import AssetResolver
from tests.indexer.proxy import run_http_server


def test_resolve_ids_accepts_redacted_url_unless_ambiguous(create_library, drawing_directory, tmp_path):
    library = create_library()
    manifest_path = tmp_path / "manifest.csv"
    with run_http_server(partial(SimpleHTTPRequestHandler, directory=drawing_directory)) as url:
        manifest_path.write_text(
            f"id,url\nunique,{url}/00.png?token=aaa\nfirst,{url}/01.png?token=bbb\nsecond,{url}/01.png?token=ccc\n"
        )
        assert library.index_manifest(manifest_path, allow_hosts=[url.removeprefix("http://")]).added == 3

    resolver = AssetResolver(library.store, manifest_path)
    assert library.get_asset("unique").source == f"{url}/00.png?token=***"
    assert resolver.resolve_ids(f"{url}/00.png?token=***") == ["unique"]
    assert resolver.resolve_ids(f"{url}/01.png?token=ccc") == ["second"]
    with pytest.raises(InputError, match="names 2 indexed files"):
        resolver.resolve_ids(f"{url}/01.png?token=***")
