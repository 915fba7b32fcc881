"""The client against real external clusters."""

import json
import re
from pathlib import Path

import pytest
import redis
import urllib3

from scenefind.engine.client import connect_engine
from scenefind.errors import EngineError, EngineUnavailableError, InputError
from scenefind.indexer.sources.attached_index import list_attached_index
from scenefind.plugin_config.generation import Generation
from scenefind.schemas.assets import Asset
from scenefind.storage.mappings import list_library_names
from scenefind.storage.query_clauses import build_term_clause
from scenefind.storage.store import Store
from tests.engine.contract import DOCUMENT_COUNT, EngineContract, create_vector_index
from tests.engine.stub_server import run_stub_server
from tests.services.elasticsearch import run_elasticsearch
from tests.services.opensearch import run_opensearch, run_opensearch_cluster
from tests.services.valkey import run_valkey

pytestmark = pytest.mark.integration
GENERATION = Generation("default", encoder="test", dim=2)


def read_documented_elasticsearch_role():
    text = (Path(__file__).parents[2] / "docs/engine.md").read_text()
    return json.loads(re.findall(r"_security/role/scenefind`:\s+```json(.*?)```", text, re.DOTALL)[0])


def get_index_settings(store, name):
    """Return the value of the setting `name` for each index of the library."""
    response = store.engine.send_request("GET", f"/scenefind-{store.name}-*/_settings", params={"flat_settings": True})
    return [index["settings"][name] for index in response.values()]


class TestElasticsearch(EngineContract):
    """The contract tests run under an account without any cluster privilege."""

    @pytest.fixture(scope="class")
    @staticmethod
    def server():
        role = read_documented_elasticsearch_role()
        with run_elasticsearch(users={"app": ("app-password", ["app"])}, roles={"app": role}, tls=True) as server:
            yield server

    @pytest.fixture
    def client(self, server):
        return connect_engine(server.build_settings(username="app", password="app-password"))

    def test_connect_detects_flavor_with_or_without_privileges(self, server, client):
        admin_client = connect_engine(server.build_settings())
        assert (admin_client.flavor, admin_client.version[:2]) == ("elasticsearch", (8, 19))
        assert (client.flavor, client.version) == ("elasticsearch", ())
        with pytest.raises(EngineError) as exc_info:
            client.send_request("PUT", "/other-index")
        assert exc_info.value.status == 403

    def test_documented_role_permits_library_lifecycle(self, client):
        store = Store(client, "lifecycle")
        generation = store.ensure_generation(GENERATION)
        assert store.assets.save_assets([Asset("a", "/a.jpg")]) == [True]
        store.assets.refresh()
        assert list(store.assets.scan_pending_ids()) == ["a"]
        store.blobs.put_blobs({"hash:test:0": b"data"})
        assert (store.blobs.count_writes(), store.blobs.get_blobs(["hash:test:0"])) == (1, {"hash:test:0": b"data"})
        store.blobs.delete_by_content_hash(["hash"])
        successor = store.vectors.create_successor(generation, GENERATION)
        store.vectors.write_rows(successor, [({"id": name, "asset": name, "photo": [1, 0]}, 1) for name in "ab"])
        store.vectors.switch_alias(generation, successor)
        store.vectors.mark_format_current(successor)
        store.vectors.delete_rows(successor, {"a": 2})
        store.vectors.refresh(successor)
        assert store.vectors.search_rows(store.get_generation(), [{}]) == [[{"id": "b", "asset": "b"}]]
        store.delete_indices()
        assert "lifecycle" not in list_library_names(client)

    def test_documented_role_permits_only_reading_attached_index(self, server, client, tmp_path):
        admin_client = connect_engine(server.build_settings())
        admin_client.send_request("PUT", "/products", {"aliases": {"shop": {}}})
        actions = [({"index": {"_index": "products"}}, {"image": f"{number}.jpg"}) for number in range(3)]
        admin_client.write_bulk(actions, refresh=True)
        listing = list_attached_index(Store(client, "products"), "products", "image", allow_folders=[str(tmp_path)])
        assert len(listing.entries) == 3
        statistics = admin_client.send_request("GET", "/products/_stats/search")["_all"]
        assert statistics["total"]["search"]["scroll_current"] == 0
        assert list(client.send_request("GET", "/products")["products"]["aliases"]) == ["shop"]
        with pytest.raises(EngineError) as exc_info:
            client.send_request("PUT", "/products/_doc/new", {})
        assert exc_info.value.status == 403

    def test_connect_reports_invalid_credentials_and_certificates(self, server):
        for overrides, expected_message in [
            ({"password": "hunter2"}, "SCENEFIND_PASSWORD"),
            ({"username": None, "password": None}, "SCENEFIND_USERNAME"),
            ({"ca_file": None}, "not trusted: self.signed.*SCENEFIND_CA_FILE"),
            ({"url": server.url.replace("127.0.0.1", "localhost")}, "not trusted: Hostname mismatch"),
            ({"url": server.url.replace("https", "http")}, "correct scheme"),
        ]:
            with pytest.raises(EngineError, match=expected_message) as exc_info:
                connect_engine(server.build_settings(**overrides))
            assert "hunter2" not in str(exc_info.value)


class TestOpenSearch2(EngineContract):
    @pytest.fixture(scope="class")
    @staticmethod
    def servers():
        with run_opensearch_cluster() as servers:
            yield servers

    @pytest.fixture
    def client(self, servers):
        return connect_engine(servers[0].build_settings(url=f"{servers[1].url},{servers[0].url}"))

    def test_connect_detects_flavor_when_info_request_is_denied(self, servers):
        def forward_request(request):
            headers = {"content-type": "application/json"}
            response = urllib3.request("POST", servers[0].url + request.path, body=request.body, headers=headers)
            return response.status, response.json()

        with run_stub_server() as proxy:
            proxy.info_response = (403, {"error": {"type": "security_exception"}})
            proxy.knn_probe_response = forward_request
            client = connect_engine(proxy.build_settings())
        assert (client.flavor, client.version) == ("opensearch", ())

    @pytest.mark.parametrize("replication_type", ["SEGMENT", "DOCUMENT"])
    def test_search_after_refresh_includes_every_write(self, client, replication_type):
        round_robin = {"cluster.routing.use_adaptive_replica_selection": False}
        client.send_request("PUT", "/_cluster/settings", {"transient": round_robin})
        store = Store(client, replication_type)
        pattern = f"scenefind-{store.name}-*"
        template = {"index_patterns": [pattern], "template": {"settings": {"replication.type": replication_type}}}
        client.send_request("PUT", f"/_index_template/{store.name}", template)
        generation = store.ensure_generation(GENERATION)
        client.send_request("GET", f"/_cluster/health/{pattern}", params={"wait_for_status": "green"})
        assert get_index_settings(store, "index.number_of_replicas") == ["1"] * 3
        for asset_count in range(1, 11):
            asset_id = str(asset_count)
            store.assets.save_assets([Asset(asset_id, f"/{asset_id}.jpg")])
            store.assets.refresh()
            assert len(list(store.assets.scan_pending_ids())) == asset_count
            state_counts = store.assets.count_by_field("state", build_term_clause("state", "pending"))
            assert state_counts == {"pending": asset_count}
            store.vectors.write_rows(generation, [({"id": asset_id, "asset": asset_id}, 1)])
            store.vectors.refresh(generation)
            assert [len(rows) for rows in store.vectors.search_rows(generation, [{}] * 4)] == [asset_count] * 4
        statistics = client.send_request("GET", f"/{store.vectors.alias}/_stats/search")["_all"]
        replica_query_count = (
            statistics["total"]["search"]["query_total"] - statistics["primaries"]["search"]["query_total"]
        )
        assert (replica_query_count > 0) == (replication_type == "DOCUMENT")
        store.delete_indices()

    @pytest.fixture
    def enforce_three_zones(self, client):
        """Enforce balance across three zones. The zone attribute is one that every node has, with the value `true`."""
        prefix = "cluster.routing.allocation.awareness"
        attribute = "shard_indexing_pressure_enabled"
        values = {
            f"{prefix}.attributes": attribute,
            f"{prefix}.force.{attribute}.values": "true,b,c",
            f"{prefix}.balance": True,
        }
        client.send_request("PUT", "/_cluster/settings", {"transient": values})
        yield
        client.send_request("PUT", "/_cluster/settings", {"transient": dict.fromkeys(values)})

    @pytest.mark.usefixtures("enforce_three_zones")
    def test_create_index_defaults_to_one_copy_per_zone(self, client):
        store = Store(client, "zones")
        store.ensure_generation(GENERATION)
        assert get_index_settings(store, "index.auto_expand_replicas") == ["0-2"] * 3
        store.delete_indices()

    @pytest.mark.usefixtures("enforce_three_zones")
    def test_create_index_applies_or_rejects_configured_counts(self, servers):
        with pytest.raises(InputError, match=r"SCENEFIND_INDEX_REPLICAS is 1, .* Set it to 2"):
            Store(connect_engine(servers[0].build_settings(index_replicas=1)), "counts").ensure_generation(GENERATION)
        store = Store(connect_engine(servers[0].build_settings(index_replicas=2, index_shards=3)), "counts")
        store.ensure_generation(GENERATION)
        assert get_index_settings(store, "index.number_of_replicas") == ["2"] * 3
        assert get_index_settings(store, "index.number_of_shards") == ["3"] * 3
        store.delete_indices()

    def test_node_loss_causes_failover_and_no_partial_result(self, servers, client):
        assert (client.flavor, client.version, client.url) == ("opensearch", (2, 19, 1), servers[1].url)
        replicated_index = create_vector_index(client, number_of_replicas=1)
        sharded_index = create_vector_index(client, number_of_shards=2)
        client.send_request("GET", "/_cluster/health", params={"wait_for_status": "green"})
        client.send_request("POST", f"/{replicated_index}/_refresh")
        servers[1].stop()
        assert client.send_request("GET", f"/{replicated_index}/_count")["count"] == DOCUMENT_COUNT
        assert client.url == servers[0].url
        mget_body = {"ids": list("0123456789")}
        for operation in (
            lambda: client.send_request("GET", f"/{sharded_index}/_search", retry_timeout=0.3),
            lambda: client.send_request("POST", f"/{sharded_index}/_mget", mget_body, retry_timeout=0.3),
            lambda: client.execute_msearch([(sharded_index, {})], retry_timeout=0.3),
        ):
            with pytest.raises(EngineUnavailableError):
                operation()


def test_connect_reports_missing_knn_plugin():
    with run_opensearch(with_knn=False) as server, pytest.raises(EngineError, match=r"lacks the k-NN plugin"):
        connect_engine(server.build_settings())


def test_valkey_restart_preserves_port_and_loses_data():
    with run_valkey() as server:
        assert redis.Redis.from_url(server.url).set("key", 1)
        server.stop()
        server.start()
        assert redis.Redis.from_url(server.url).get("key") is None
