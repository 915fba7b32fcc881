"""The gateway with unmodified client libraries."""

import shutil

import opensearchpy
import pytest

from tests.gateway.gateway_helpers import build_text_clause, run_javascript_client


def test_opensearch_py_gets_visual_matches_and_engine_errors(gateway):
    headers = {name: value for name, value in gateway.headers.items() if name == "authorization" and value}
    client = opensearchpy.OpenSearch(gateway.url, headers=headers, http_compress=True, timeout=600)
    assert client.indices.exists(index="shop")
    response = client.search(index="shop", body={"query": build_text_clause("a cup of espresso", operator="and")})
    assert {hit["_id"] for hit in response["hits"]["hits"]} == {"coffee", "novel"}
    responses = client.msearch(body=[{"index": "shop"}, {"query": build_text_clause("kitty")}])["responses"]
    assert responses[0]["hits"]["total"]["value"] == 2
    with pytest.raises(opensearchpy.NotFoundError):
        client.search(index="missing", body={"query": build_text_clause("kitty")})


@pytest.mark.skipif(not shutil.which("npm"), reason="needs Node.js")
@pytest.mark.parametrize("kind", ["searchkit", "searchUi"])
def test_javascript_client_gets_consistent_hits_and_facets(gateway, kind):
    options = {"index": "shop", "fields": ["title"], "query": "kitty"}
    result = run_javascript_client(gateway, kind, **options)
    assert (set(result["ids"]), result["total"]) == ({"cat", "album"}, 2)
    assert result["facets"] == {"pets": 1, "posters": 1}
    filtered_result = run_javascript_client(gateway, kind, **options, category="pets")
    assert filtered_result == {"ids": ["cat"], "total": 1, "facets": result["facets"]}
