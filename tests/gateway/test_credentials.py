"""Authorization with Elasticsearch's real users and roles, through its official client."""

from dataclasses import dataclass
from pathlib import Path

import elasticsearch
import pytest

from scenefind import Library, Settings
from scenefind.indexer.sources.attached_index import list_attached_index
from tests.gateway.gateway_helpers import (
    API_KEY,
    GatewayClient,
    build_product,
    build_text_clause,
    create_index,
    get_annotations,
    run_gateway,
)
from tests.services.elasticsearch import run_elasticsearch
from tests.services.server import wait_until

# Each role has one user of the same name.
ROLES = {
    "full_reader": {"indices": [{"names": ["secured"], "privileges": ["read"]}]},
    "public_reader": {"indices": [{"names": ["secured-public"], "privileges": ["read"]}]},
    "other_reader": {"indices": [{"names": ["other"], "privileges": ["read"]}]},
    # scenefind's account cannot write to the attached index.
    "scenefind": {
        "indices": [
            {"names": ["scenefind-*"], "privileges": ["all"]},
            {"names": ["secured"], "privileges": ["read", "view_index_metadata"]},
        ]
    },
}
PASSWORD = "a-long-password"
KITTY_QUERY = build_text_clause("kitty")


@dataclass
class SecuredCluster:
    """A cluster with security enabled, accessed through a gateway."""

    gateway_url: str
    config_directory: Path

    def create_client(self, username, **options):
        credentials = username, PASSWORD
        return elasticsearch.Elasticsearch(self.gateway_url, basic_auth=credentials, request_timeout=600, **options)

    def get_status(self, username, path):
        with GatewayClient(self.gateway_url) as client:
            return client.get(path, auth=(username, PASSWORD)).status_code

    def fetch_all_annotations(self):
        return get_annotations(self.create_client("full_reader").search(index="secured", query=KITTY_QUERY))


@pytest.fixture(scope="module")
def secured_cluster(settings, media_directory):
    users = {role: (PASSWORD, [role]) for role in ROLES}
    with (
        run_elasticsearch(users=users, roles=ROLES, tls=True) as server,
        pytest.MonkeyPatch.context() as patch,
    ):

        def open_library(username, password):
            account = Settings.load(url=server.url, username=username, password=password, ca_file=server.ca_file)
            return Library("secured", account)

        patch.setenv("SCENEFIND_GATEWAY_TIMEOUT", "600")
        documents = {
            "public": build_product("1.jpg", category="public", price=1),
            "secret": build_product("6.jpg", category="secret", price=2),
        }
        aliases = {"secured-public": {"filter": {"term": {"category": "public"}}}}
        superuser_engine = open_library(server.username, server.password).store.engine
        create_index(superuser_engine, "secured", documents, aliases=aliases)
        library = open_library("scenefind", PASSWORD)
        listing = list_attached_index(library.store, "secured", "images.url", allow_folders=[str(media_directory)])
        library.sync_listing(listing)
        with run_gateway(library.settings) as gateway:
            yield SecuredCluster(gateway.url, server.config_directory)


def test_official_client_gets_visual_matches(secured_cluster):
    client = secured_cluster.create_client("full_reader", http_compress=True)
    assert set(get_annotations(client.search(index="secured", query=KITTY_QUERY))) == {"public", "secret"}
    assert client.count(index="secured", query={"scenefind": "kitty"})["count"] == 2
    assert client.count(index="secured", q="kitty")["count"] == 2
    responses = client.msearch(searches=[{"index": "secured"}, {"query": KITTY_QUERY}])["responses"]
    assert set(get_annotations(responses[0])) == {"public", "secret"}
    assert client.get(index="secured", id="public")["_source"]["price"] == 1


def test_search_applies_callers_roles_after_another_caller_has_searched(secured_cluster):
    all_annotations = secured_cluster.fetch_all_annotations()
    get_status = secured_cluster.get_status
    public_client = secured_cluster.create_client("public_reader")
    for index in ("secured-public", "secured*", "_all"):
        response = public_client.search(index=index, query=KITTY_QUERY, aggs={"by": {"terms": {"field": "category"}}})
        assert response["aggregations"]["by"]["buckets"] == [{"key": "public", "doc_count": 1}]
        assert get_status("public_reader", get_annotations(response)["public"]["thumbnail"]) == 200
    for url_key in ("thumbnail", "media"):
        secret_url = all_annotations["secret"][url_key]
        assert get_status("full_reader", secret_url) == 200
        assert get_status("public_reader", secret_url) == get_status("other_reader", secret_url) == 403
        assert get_status("public_reader", secret_url.replace("index=secured", "index=secured-public")) == 404
    for query in (KITTY_QUERY, {"scenefind": "kitty"}):
        for username in ("public_reader", "other_reader"):
            with pytest.raises(elasticsearch.AuthorizationException):
                secured_cluster.create_client(username).search(index="secured", query=query)
        assert secured_cluster.create_client("other_reader").count(index="*", query=query)["count"] == 0
    with pytest.raises(elasticsearch.AuthorizationException):
        secured_cluster.create_client("full_reader").search(index="scenefind-secured-assets", query=KITTY_QUERY)


def test_gateway_never_sends_scenefind_credentials_for_caller(secured_cluster):
    thumbnail_url = secured_cluster.fetch_all_annotations()["public"]["thumbnail"]
    paths = ("/secured/_search?q=kitty", "/secured/_doc/public", "/scenefind-secured-assets/_search", thumbnail_url)
    for authorization in (None, f"Bearer {API_KEY}"):
        with GatewayClient(secured_cluster.gateway_url, authorization) as client:
            assert [client.get(path).status_code for path in paths] == [401] * len(paths)


def test_revoked_role_applies_immediately(secured_cluster):
    thumbnail_url = secured_cluster.fetch_all_annotations()["public"]["thumbnail"]
    roles_file = secured_cluster.config_directory / "users_roles"
    roles_file.write_text(roles_file.read_text().replace("full_reader:full_reader\n", ""))
    wait_until(lambda: secured_cluster.get_status("full_reader", "/secured/_doc/public") == 403)
    with pytest.raises(elasticsearch.AuthorizationException):
        secured_cluster.fetch_all_annotations()
    assert secured_cluster.get_status("full_reader", thumbnail_url) == 403
