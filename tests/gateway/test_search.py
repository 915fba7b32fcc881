"""Visual matches in searches of an attached index, and the search features that they must preserve."""

import base64
import gzip
import json
from collections import Counter

import pytest

from scenefind.gateway.caller_client import CallerClient, DocumentScope, UpstreamRejectedError
from scenefind.gateway.matcher import LibraryState
from scenefind.gateway.proxy.upstream import UpstreamResponse
from scenefind.gateway.rewriter import SearchRewriter
from scenefind.query.searcher import Searcher
from tests.gateway.gateway_helpers import API_KEY, build_product, build_text_clause, get_annotations, index_documents

CAT_IDS = {"cat", "album"}
CATEGORY_FACET = {"category": {"terms": {"field": "category"}}}


def get_category_counts(response):
    return {bucket["key"]: bucket["doc_count"] for bucket in response["aggregations"]["category"]["buckets"]}


def get_hit_ids(response):
    return [hit["_id"] for hit in response["hits"]["hits"]]


def open_point_in_time(gateway, engine, index):
    """Return the `pit` value for a search body."""
    endpoint = "_pit" if engine.flavor == "elasticsearch" else "_search/point_in_time"
    response = gateway.post(f"/{index}/{endpoint}?keep_alive=1m").json()
    return {"id": response.get("id") or response["pit_id"]}


def test_search_returns_visual_match_once_with_annotation(gateway, media_directory):
    response = gateway.search_index("shop", build_text_clause("kitty"))
    assert sorted(get_hit_ids(response)) == sorted(CAT_IDS)
    annotation = get_annotations(response)["cat"]
    assert (annotation["path"], annotation["kind"], annotation["fragments"][0]["text"]) == ("1.jpg", "photo", "kitty")
    assert len(annotation["fragments"][0]["box"]) == 4
    assert annotation["score"] > 0.5
    assert str(media_directory) not in json.dumps(response)
    assert gateway.get(annotation["thumbnail"]).content[:2] == b"\xff\xd8"
    assert gateway.get(annotation["media"]).content == (media_directory / "1.jpg").read_bytes()
    assert gateway.get(annotation["media"], headers={"range": "bytes=0-1"}).content == b"\xff\xd8"


def test_search_annotates_video_hit_with_moment(gateway):
    hit = gateway.search_hits("shop", {"scenefind": {"query": "a brick wall", "k": 1, "cut_off": False}})[0]
    assert (hit["_id"], hit["_scenefind"]["kind"], hit["_scenefind"]["start"]) == ("film", "video", 0)
    assert gateway.get(hit["_scenefind"]["thumbnail"]).headers["content-type"] == "image/jpeg"


def test_search_returns_keyword_match_without_image(gateway):
    hits = {hit["_id"]: hit for hit in gateway.search_hits("shop", build_text_clause("cat"))}
    assert set(hits) == {*CAT_IDS, "cat-food"}
    assert "_scenefind" not in hits["cat-food"]


def test_search_ranks_visual_match_above_stop_word_match(gateway):
    hit_ids = gateway.search_ids("shop", build_text_clause("a kitty"))
    assert set(hit_ids[:2]) == CAT_IDS
    assert "rocket" in hit_ids


@pytest.mark.parametrize(
    ("text", "expected_id"), [("motorcycle", "novel"), ("AB-300", "coffee"), ("No rocket today", "song")]
)
def test_search_ranks_exact_title_or_code_first(gateway, text, expected_id):
    assert gateway.search_ids("shop", build_text_clause(text))[0] == expected_id


def test_search_ignores_keyword_match_on_negated_word(gateway):
    assert set(gateway.search_ids("shop", build_text_clause("kitty without helmet"))) == CAT_IDS
    assert gateway.search_ids("shop", {"query_string": {"query": "kitty -album", "fields": ["title"]}}) == ["cat"]


def test_search_falls_back_to_partial_matches_unless_all_words_are_required(gateway):
    hits = gateway.search_hits("shop", build_text_clause("kitty and giraffe"))
    assert {hit["_id"]: hit["_scenefind"]["partial"] for hit in hits} == dict.fromkeys(CAT_IDS, True)
    assert gateway.search_ids("shop", build_text_clause("kitty and giraffe", operator="and")) == []


@pytest.mark.parametrize(
    "query",
    [
        {"match": {"title": "kitty"}},
        {"match": {"project_title": "kitty"}},
        {"multi_match": {"query": "kitty", "fields": ["tags", "brand", "category"]}},
        {"simple_query_string": {"query": "kitty"}},
        {
            "bool": {
                "should": [build_text_clause("kitty"), build_text_clause("kitty", type="phrase")],
                "minimum_should_match": "1",
            }
        },
        {"bool": {"must": [], "filter": [{"multi_match": {"query": "kitty", "lenient": True}}, {"match_all": {}}]}},
        {"function_score": {"query": {"dis_max": {"queries": [build_text_clause("kitty")]}}, "weight": 2}},
        {"scenefind": "kitty"},
        {"neural": {"embedding": {"query_text": "kitty", "model_id": "any", "k": 2}}},
    ],
)
def test_search_supports_query_shape(gateway, query):
    assert set(gateway.search_ids("shop", query)) == CAT_IDS


def test_search_supports_aliases_patterns_count_and_url_query(gateway):
    for target in ("storefront", "sh*", "shop,storefront"):
        assert set(gateway.search_ids(target, build_text_clause("kitty"))) == CAT_IDS
    assert set(gateway.search_ids("_all", build_text_clause("kitty"), size=100)) >= CAT_IDS
    assert gateway.post("/shop/_count", json={"query": build_text_clause("kitty")}).json()["count"] == 2
    assert gateway.get("/shop/_search?q=kitty").json()["hits"]["total"]["value"] == 2
    assert gateway.get("/shop/_count?q=kitty", headers={"x-scenefind": "off"}).json()["count"] == 0


def test_explicit_clause_scores_equal_library_scores(gateway, shop_library):
    hits = gateway.search_hits("shop", {"scenefind": {"query": "a giraffe", "cut_off": False}})
    best_scores = {}
    for hit in shop_library.search("a giraffe", 100, all=True).hits:
        best_scores.setdefault(hit.owner, hit.score)
    expected_scores = [best_scores[hit["_id"]] for hit in hits]
    assert expected_scores == sorted(best_scores.values(), reverse=True)
    assert [hit["_score"] for hit in hits] == pytest.approx(expected_scores, abs=1e-3)
    assert gateway.search_ids("shop", {"scenefind": "a giraffe"}) == []


def test_explicit_clause_supports_image_filter_and_negation(gateway, media_directory):
    image = base64.b64encode((media_directory / "2.jpg").read_bytes()).decode()
    assert gateway.search_ids("shop", {"neural": {"v": {"query_image": image, "k": 1}}}) == ["rocket"]
    options = {"query_text": "kitty", "k": 1, "filter": {"term": {"category": "kitchen"}}}
    assert gateway.search_ids("shop", {"neural": {"v": options}}) == ["coffee"]
    assert CAT_IDS.isdisjoint(gateway.search_ids("shop", {"bool": {"must_not": {"scenefind": "kitty"}}}))


def test_search_preserves_filters_facets_sort_source_and_highlights(gateway):
    required_clauses = [build_text_clause("cat"), {"match": {"category": "pets"}}]
    query = {"bool": {"must": required_clauses, "filter": {"range": {"price": {"lt": 60}}}}}
    assert gateway.search_ids("shop", query) == ["cat"]
    options = {"sort": [{"price": "desc"}], "_source": ["price"], "highlight": {"fields": {"title": {}}}}
    response = gateway.search_index(
        "shop", build_text_clause("cat"), aggs=CATEGORY_FACET, post_filter={"term": {"category": "pets"}}, **options
    )
    assert get_category_counts(response) == {"pets": 2, "posters": 1}
    assert [(hit["_source"], hit.get("highlight")) for hit in response["hits"]["hits"]] == [
        ({"price": 70}, {"title": ["<em>Cat</em> food for a week"]}),
        ({"price": 30}, None),
    ]


def test_paging_scroll_and_point_in_time_return_each_hit_once(gateway, engine):
    query = build_text_clause("a kitty")
    response = gateway.search_index("shop", query, aggs=CATEGORY_FACET)
    expected_ids = get_hit_ids(response)
    assert get_category_counts(response) == Counter(hit["_source"]["category"] for hit in response["hits"]["hits"])
    pages = [gateway.search_ids("shop", query, size=1, **{"from": offset}) for offset in range(6)]
    assert [hit_id for page in pages for hit_id in page] == expected_ids
    first_page = gateway.post("/shop/_search?scroll=1m", json={"query": query, "size": 3}).json()
    second_page = gateway.post("/_search/scroll", json={"scroll_id": first_page["_scroll_id"]}).json()
    assert get_hit_ids(first_page) + get_hit_ids(second_page) == expected_ids
    body = {"query": query, "pit": open_point_in_time(gateway, engine, "shop")}
    assert get_hit_ids(gateway.post("/_search", json=body).json()) == expected_ids


def test_gzipped_msearch_preserves_order_of_responses_and_errors(gateway):
    searches = [
        ({}, {"query": build_text_clause("kitty")}),
        ({"index": "missing"}, {"query": build_text_clause("kitty")}),
        ({"index": ["shop"]}, {"query": build_text_clause("kitty"), "sort": ["unmapped"]}),
        ({}, {"size": 0}),
    ]
    body = gzip.compress("".join(json.dumps(line) + "\n" for search in searches for line in search).encode())
    headers = {"content-type": "application/vnd.elasticsearch+x-ndjson; compatible-with=9", "content-encoding": "gzip"}
    responses = gateway.post("/shop/_msearch", data=body, headers=headers).json()["responses"]
    assert [response["status"] for response in responses] == [200, 404, 400, 200]
    assert [responses[position]["hits"]["total"]["value"] for position in (0, 3)] == [2, 9]


def test_search_applies_changed_price_or_image_immediately(gateway, engine, attach_index):
    index = attach_index({"a": build_product("1.jpg", price=10)}).name
    query = {"bool": {"must": build_text_clause("kitty"), "filter": {"range": {"price": {"lt": 5}}}}}
    assert gateway.search_ids(index, query) == []
    index_documents(engine, index, {"a": build_product("1.jpg", price=4)})
    assert gateway.search_ids(index, query) == ["a"]
    index_documents(engine, index, {"a": build_product("2.jpg", price=4)})
    assert gateway.search_ids(index, query) == []


def test_search_distinguishes_urls_with_same_redacted_form(gateway, engine, attach_index, media_url):
    cat_url, rocket_url = (f"{media_url}/get?key={name}" for name in ("1.jpg", "2.jpg"))
    index = attach_index({"a": build_product(cat_url, rocket_url)}, url_prefix=media_url).name
    annotation = get_annotations(gateway.search_index(index, build_text_clause("kitty")))["a"]
    assert annotation["path"] == cat_url
    assert gateway.get(annotation["media"]).status_code == 200

    index_documents(engine, index, {"a": build_product(rocket_url)})
    assert gateway.search_ids(index, build_text_clause("kitty")) == []
    assert [gateway.get(annotation[url_key]).status_code for url_key in ("media", "thumbnail")] == [404, 404]
    assert get_annotations(gateway.search_index(index, build_text_clause("a rocket")))["a"]["path"] == rocket_url


@pytest.mark.parametrize("max_cheap_id_count", [0, 100])
def test_search_of_large_library_returns_all_filtered_matches(gateway, attach_index, monkeypatch, max_cheap_id_count):
    """With lowered limits, this covers a pre-filter of one page of ids, one of several pages, and a post-filter."""
    documents = {f"{price:02}": build_product("1.jpg" if price % 4 else "2.jpg", price=price) for price in range(40)}
    index = attach_index(documents).name
    monkeypatch.setattr(LibraryState, "is_small", False)
    monkeypatch.setattr("scenefind.gateway.matcher._MAX_CHEAP_ID_COUNT", max_cheap_id_count)
    monkeypatch.setattr("scenefind.gateway.caller_client.PAGE_SIZE", 3)
    monkeypatch.setattr(
        "scenefind.gateway.search_handler.SearchRewriter", lambda matcher, _: SearchRewriter(matcher, match_limit=10)
    )
    text_clause = build_text_clause("kitty")
    for min_price, expected_count in ((36, 3), (33, 6), (28, 9)):
        price_filter = {"range": {"price": {"gte": min_price}}}
        assert len(gateway.search_ids(index, {"bool": {"must": text_clause, "filter": price_filter}})) == expected_count
        aggregations = {"expensive": {"filter": price_filter}}
        response = gateway.search_index(index, text_clause, post_filter=price_filter, aggs=aggregations)
        assert response["hits"]["total"]["value"] == expected_count
        assert response["aggregations"]["expensive"]["doc_count"] == expected_count


def test_search_falls_back_to_keywords_with_warning_on_visual_error(gateway, monkeypatch):
    def fail_ranking(*_arguments):
        raise RuntimeError("ranking failed")

    monkeypatch.setattr(Searcher, "rank_candidates", fail_ranking)
    for query in (build_text_clause("week"), {"scenefind": "week"}):
        response = gateway.post("/shop/_search", json={"query": query})
        assert get_hit_ids(response.json()) == ["cat-food"]
        assert response.headers["warning"].startswith('299 scenefind "Only keywords')


def test_search_preserves_status_and_type_of_engine_error(gateway):
    for path, body in (
        ("/missing/_search", {"query": build_text_clause("kitty")}),
        ("/shop/_search", {"query": build_text_clause("kitty"), "sort": ["unmapped"]}),
        ("/shop/_search", {"query": {"bool": {"must": build_text_clause("kitty"), "filter": {"invalid": {}}}}}),
    ):
        response = gateway.post(path, json=body, headers={"x-scenefind": "on"})
        engine_response = gateway.post(path, json=body, headers={"x-scenefind": "off"})
        assert response.status_code == engine_response.status_code >= 400
        assert response.json()["error"]["type"] == engine_response.json()["error"]["type"]


@pytest.mark.parametrize(
    ("options", "expected_reason"),
    [({"query": "a", "k": 0}, "k "), ({"query": " "}, "empty"), ({"image": "AAAA"}, "image")],
)
def test_invalid_explicit_clause_returns_400_with_reason(gateway, options, expected_reason):
    response = gateway.post("/shop/_search", json={"query": {"scenefind": options}})
    assert response.status_code == response.json()["status"] == 400
    assert expected_reason in response.json()["error"]["reason"]


def test_search_does_not_widen_owner_clause(gateway, attach_index):
    documents = {
        "owned": {"file_owner": "cat", "images": {"url": "2.jpg"}},
        "foreign": {"file_owner": "bob", "images": {"url": "1.jpg"}},
    }
    index = attach_index(documents).name
    assert gateway.search_ids(index, {"scenefind": "cat"}) == ["foreign"]
    assert gateway.search_ids(index, {"match": {"file_owner": "cat"}}) == ["owned"]
    assert gateway.search_ids(index, {"multi_match": {"query": "cat", "fields": ["file_owner"]}}) == ["owned"]
    assert gateway.get(f"/{index}/_count?q=cat&df=file_owner").json()["count"] == 1
    query = {"bool": {"must": build_text_clause("a rocket"), "filter": {"query_string": {"query": "cat"}}}}
    assert gateway.search_ids(index, query) == ["owned"]


def test_search_applies_field_level_security_change_immediately(gateway, monkeypatch):
    """The test engines have no field-level security, so the field is removed from their responses."""
    send_request = CallerClient.send_request

    async def send_request_and_hide_field(*arguments):
        response = await send_request(*arguments)
        for hit in response["hits"]["hits"]:
            hit.get("_source", {}).pop("images", None)
        return response

    monkeypatch.setattr(LibraryState, "may_hide_fields", True)
    assert set(gateway.search_ids("shop", build_text_clause("kitty"))) == CAT_IDS
    with monkeypatch.context() as patch:
        patch.setattr(CallerClient, "send_request", send_request_and_hide_field)
        assert gateway.search_ids("shop", build_text_clause("kitty")) == []
    assert set(gateway.search_ids("shop", build_text_clause("kitty"))) == CAT_IDS


def test_cached_search_rechecks_at_most_one_document(gateway, engine, monkeypatch):
    fetch_media_sources = DocumentScope.fetch_media_sources
    document_counts = []

    async def fetch_and_count_documents(*arguments):
        sources_by_document = await fetch_media_sources(*arguments)
        document_counts.append(len(sources_by_document))
        return sources_by_document

    monkeypatch.setattr(DocumentScope, "fetch_media_sources", fetch_and_count_documents)
    query = build_text_clause("a tabby cat")
    expected_ids = gateway.search_ids("shop", query)
    assert document_counts == [7]
    assert gateway.search_ids("shop", query) == expected_ids
    assert document_counts == ([7] if engine.is_local else [7, 1])
    monkeypatch.setattr(LibraryState, "may_hide_fields", True)
    document_counts.clear()
    assert gateway.search_ids("shop", query) == expected_ids
    assert document_counts == [1]


def test_selective_filter_on_several_shards_needs_no_scroll_permission(gateway, engine, attach_index, monkeypatch):
    documents = {f"{price:02}": build_product("1.jpg" if price >= 30 else "2.jpg", price=price) for price in range(40)}
    index = attach_index(documents, settings={"number_of_shards": 3}).name
    send_request = CallerClient.send_request

    async def deny_scroll(caller, method, target, body=None):
        if "scroll" in target:
            raise UpstreamRejectedError(UpstreamResponse(403, [], b"no permissions for [indices:data/read/scroll]"))
        return await send_request(caller, method, target, body)

    monkeypatch.setattr(CallerClient, "send_request", deny_scroll)
    monkeypatch.setattr(LibraryState, "is_small", False)
    monkeypatch.setattr("scenefind.gateway.caller_client.PAGE_SIZE", 4)
    query = {"scenefind": {"query": "kitty", "k": 20, "cut_off": False, "filter": {"range": {"price": {"gte": 20}}}}}
    expected_ids = sorted(documents)[20:]
    assert sorted(gateway.search_ids(index, query, size=40)) == expected_ids
    body = {"query": query, "size": 40, "pit": open_point_in_time(gateway, engine, index)}
    assert sorted(get_hit_ids(gateway.post("/_search", json=body).json())) == expected_ids


def test_rerank_resolves_relative_values_of_attached_index(gateway):
    body = {"query": "a cat", "library": "shop", "documents": ["2.jpg", "[3.jpg, 1.jpg]", "3.jpg 1.jpg"]}
    response = gateway.post("/v1/rerank", json=body, headers={"authorization": f"Bearer {API_KEY}"}).json()
    assert [result["index"] for result in response["results"]] == [1, 2, 0]
    assert response["meta"]["warnings"] == []
