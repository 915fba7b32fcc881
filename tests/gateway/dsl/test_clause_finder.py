"""Selection of the clauses that contain the user's text."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scenefind.errors import InputError
from scenefind.gateway.dsl.clause_finder import find_clause_locations
from scenefind.plugin_config.gateway_settings import DEFAULT_TEXT_PATTERNS
from tests.gateway.gateway_helpers import build_text_clause

RESTRICTING_FIELDS = """
    file_owner fileOwner file_type file_id file_no file.owner file.extension context context_id text_id research_group
    search_tenant saved_search entitlement title_id title.keyword tenant.title team.title tenant_title profile_name
    username owner.name assignee.text manager.text owner_text description_author caption_status content.audience
    body.recipient shared_with acl.* file_ou file.ou file_hr content_bu content_no name_eq name.first security_label
"""
TEXT_FIELDS = """
    name name.english file filename file_name fileName file.name original_filename title title^5 title* title_en
    productTitle title.ngram meta.title subtitle caption captions description short_description description_txt_en
    text alt_text search_text ocr_text ocr.text content content.english body summary title_en_us
    label project_title projectTitle project_title.english project_description album_title collection_title site_title
    channel_title job_title user_caption title_suggest article_text search_keywords descr title_no keywords message
    display_name name_autocomplete post_content attachment.content
"""
DSL_KEYS = "bool must should filter match multi_match query_string query fields title type neural scenefind k dis_max"
JSON_VALUES = st.recursive(
    st.sampled_from([None, 1, True, "", "a dog", "-a"]),
    lambda child: st.lists(child, max_size=2) | st.dictionaries(st.sampled_from(DSL_KEYS.split()), child, max_size=2),
)


def find_texts(query, patterns=DEFAULT_TEXT_PATTERNS):
    return [location.query.text for location in find_clause_locations({"query": query}, patterns)]


def find_clauses(query):
    return [location.clause for location in find_clause_locations({"query": query}, DEFAULT_TEXT_PATTERNS)]


def build_field_clauses(field):
    return [
        {"match": {field: "zebra"}},
        {"match_phrase": {field: "zebra"}},
        {"multi_match": {"query": "zebra", "fields": [field, "tenant^2"]}},
        {"combined_fields": {"query": "zebra", "fields": [field]}},
        {"query_string": {"query": "zebra", "default_field": field}},
        {"simple_query_string": {"query": "zebra", "fields": [field]}},
    ]


@pytest.mark.parametrize(
    ("query", "expected_texts"),
    [
        ({"bool": {"must": [build_text_clause("A dog"), {"match": {"title": "sale"}}]}}, ["a dog"]),
        ({"match": {"title.english": {"query": "a dog"}}}, ["a dog"]),
        ({"query_string": {"query": "dog AND frisbee NOT cat"}}, ["dog and frisbee without cat"]),
        ({"bool": {"filter": [{"multi_match": {"query": text}} for text in ("dog", "cat")]}}, ["dog", "cat"]),
        ({"match": {"owner": "alice"}}, []),
        ({"match": {"owner.name": "alice"}}, []),
        ({"bool": {"filter": build_text_clause("alice")}}, []),
        ({"bool": {"must_not": build_text_clause("dog")}}, []),
        ({"bool": {"must": [build_text_clause("dog"), build_text_clause("alice")]}}, []),
        ({"query_string": {"query": "owner:alice AND dog"}}, []),
        ({"query_string": {"query": "*"}}, []),
        ({"nested": {"path": "a", "query": build_text_clause("dog")}}, []),
        (build_text_clause("do", type="bool_prefix"), []),
        (build_text_clause(" "), []),
    ],
)
def test_find_locations_distinguishes_user_text_from_filters(query, expected_texts):
    assert find_texts(query) == expected_texts


def test_find_locations_excludes_filter_with_same_text():
    query = {"bool": {"must": [build_text_clause("dog"), {"match": {"category": "dog"}}]}}
    assert find_clauses(query) == [build_text_clause("dog")]


@pytest.mark.parametrize("fields", [["title"], ["tags", "brand"]])
def test_find_locations_prefers_scoring_clause_to_filter_on_all_fields(fields):
    text_clause = build_text_clause("a bus", fields=fields)
    query = {"bool": {"must": [text_clause], "filter": [{"query_string": {"query": "zebra"}}]}}
    assert find_clauses(query) == [text_clause]


@pytest.mark.parametrize("field", RESTRICTING_FIELDS.split())
def test_find_locations_ignores_clauses_on_restricting_field(field):
    for clause in build_field_clauses(field):
        assert find_texts(clause) == []
        for text in ("zebra", "a dog"):
            assert find_clauses({"bool": {"must": [build_text_clause(text), clause]}}) == [build_text_clause(text)]


@pytest.mark.parametrize("field", TEXT_FIELDS.split())
def test_find_locations_accepts_clauses_on_text_field(field):
    assert [find_texts(clause) for clause in build_field_clauses(field)] == [["zebra"]] * 6


@pytest.mark.parametrize("fields", [["tags", "brand", "category"], ["tags", "brand", "id"], ["*.*"], ["*_en"]])
def test_find_locations_accepts_other_fields_only_without_clause_on_text_field(fields):
    clause = build_text_clause("zebra", fields=fields)
    assert find_clauses(clause) == [clause]
    assert find_clauses({"bool": {"filter": clause}}) == []
    for text in ("zebra", "a dog"):
        title_clause = {"match": {"title": text}}
        assert find_clauses({"bool": {"must": [title_clause, clause]}}) == [title_clause]


@pytest.mark.parametrize(
    "fields",
    [
        ["owner", "shared_with"],
        ["user_id", "editors", "viewers"],
        ["author", "creator"],
        ["seller", "vendor"],
        ["manager", "manager.text"],
        ["type_*"],
    ],
)
def test_find_locations_ignores_list_of_restricting_fields(fields):
    assert find_texts(build_text_clause("zebra", fields=fields)) == []


@pytest.mark.parametrize("pattern", ["job_code", "job_*", "*"])
def test_find_locations_accepts_restricting_field_that_matches_custom_pattern(pattern):
    assert find_texts({"match": {"Job_Code": "zebra"}}, [pattern]) == ["zebra"]


def test_find_locations_logs_skipped_field_once(caplog):
    for _ in range(2):
        assert find_texts({"match": {"remarks": "zebra"}}) == []
    assert find_texts({"term": {"color": "red"}}) == []
    assert find_texts({"bool": {"filter": {"match": {"color": "red"}}}}) == []
    (message,) = caplog.messages
    assert "'remarks'" in message
    assert "SCENEFIND_GATEWAY_TEXT_FIELDS" in message


def test_find_locations_excludes_required_should_clause():
    owner_clause = {"match": {"owner": "zebra"}}
    for options in (
        {"should": [build_text_clause("zebra"), owner_clause], "minimum_should_match": 2},
        {"must": build_text_clause("zebra"), "should": owner_clause, "minimum_should_match": 1},
    ):
        assert find_clauses({"bool": options}) == [build_text_clause("zebra")]


@given(JSON_VALUES)
def test_find_locations_parses_any_json_or_raises_input_error(query):
    try:
        assert all(find_texts(query))
    except InputError as error:
        assert str(error)
