"""The manifests in deploy/, and their commands as local processes against a cluster that loses a node."""

import json
import re
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
import requests
import yaml

from scenefind import Library
from tests.indexer.helpers import list_indexed_names, start_command, write_photo
from tests.services.opensearch import run_opensearch_cluster
from tests.services.server import find_free_port, wait_until
from tests.services.valkey import run_valkey

DEPLOY_DIRECTORY = Path(__file__).parents[2] / "deploy"
COMPOSE_SERVICES = yaml.safe_load((DEPLOY_DIRECTORY / "compose.yaml").read_text())["services"]
API_KEY = "a-key-for-this-test-only"


def get_compose_command(service_name, replacements=None):
    """Return the service's arguments, with variables expanded to their defaults and with `replacements` applied."""
    arguments = (re.sub(r"\$\{\w+:-(.*)\}", r"\1", argument) for argument in COMPOSE_SERVICES[service_name]["command"])
    return [(replacements or {}).get(argument, argument) for argument in arguments]


def load_kubernetes_resources():
    directory = DEPLOY_DIRECTORY / "kubernetes"
    file_names = yaml.safe_load((directory / "kustomization.yaml").read_text())["resources"]
    return [resource for name in file_names for resource in yaml.safe_load_all((directory / name).read_text())]


def list_pod_templates():
    specs = (resource["spec"].get("jobTemplate", resource)["spec"] for resource in load_kubernetes_resources())
    return [spec["template"] for spec in specs if "template" in spec]


def select_container_names(label_selector):
    """Return the names of the containers in the pods that match `label_selector`."""
    return {
        container["name"]
        for template in list_pod_templates()
        if label_selector["matchLabels"].items() <= template["metadata"]["labels"].items()
        for container in template["spec"]["containers"]
    }


def is_server_ready(port):
    try:
        return requests.get(f"http://127.0.0.1:{port}/readyz", timeout=30).ok
    except requests.ConnectionError:
        return False


def test_compose_has_no_default_secret_and_publishes_only_loopback_port():
    published_ports = [port for service in COMPOSE_SERVICES.values() for port in service.get("ports", ())]
    assert published_ports == ["127.0.0.1:9280:9280"]
    for service in COMPOSE_SERVICES.values():
        for name, value in service["environment"].items():
            assert ":?" in value or not re.search("PASSWORD|KEY|AUTH|BROKER", name)


def test_kubernetes_commands_match_compose_commands():
    containers = [container for template in list_pod_templates() for container in template["spec"]["containers"]]
    commands = {container["name"]: container["args"] for container in containers if container["image"] == "scenefind"}
    assert commands == {
        "worker": get_compose_command("worker"),
        "server": get_compose_command("server"),
        "index": [argument for argument in get_compose_command("indexer") if argument != "--watch"],
    }


def test_network_policy_allows_only_scenefind_pods_to_reach_valkey():
    (policy,) = [resource["spec"] for resource in load_kubernetes_resources() if resource["kind"] == "NetworkPolicy"]
    assert select_container_names(policy["podSelector"]) == {"valkey"}
    assert policy["policyTypes"] == ["Ingress"]
    (rule,) = policy["ingress"]
    assert rule["from"] == [{"podSelector": {"matchLabels": {"app.kubernetes.io/name": "scenefind"}}}]
    assert select_container_names(rule["from"][0]["podSelector"]) >= {"worker", "server", "index"}
    assert rule["ports"] == [{"protocol": "TCP", "port": 6379}]


@pytest.mark.usefixtures("settings")
def test_compose_commands_survive_node_loss_and_cluster_restart(tmp_path):
    media_directory = tmp_path / "media"
    for number in range(12):
        write_photo(media_directory / f"{number:02}.jpg", number)
    port = find_free_port()
    replacements = {"/media": media_directory, "0.0.0.0": "127.0.0.1", "9280": port}
    with ExitStack() as stack:
        manager_node, data_node = stack.enter_context(run_opensearch_cluster())
        variables = {
            "url": f"{data_node.url},{manager_node.url}",
            "broker": stack.enter_context(run_valkey()).url,
            "home": tmp_path,
            "api_key": API_KEY,
            "username": "",
            "password": "",
            "sweep_seconds": 5,
        }

        def start_service(service_name, *extra_arguments):
            arguments = get_compose_command(service_name, replacements)
            return stack.enter_context(start_command(*arguments, *extra_arguments, **variables))

        library = Library("default", manager_node.build_settings())
        indexer = start_service("indexer", "--every", 1)
        wait_until(library.store.vectors.get_live_generation)
        health_params = {"wait_for_status": "green", "timeout": "100s"}
        library.store.engine.send_request("GET", "/_cluster/health", params=health_params)
        workers = [start_service("worker") for _ in range(2)]

        wait_until(library.store.blobs.count_writes)
        data_node.stop()
        report = json.loads(indexer.stdout.readline())
        assert (report["added"], report["failed"]) == (12, [])
        assert list_indexed_names(library) == sorted(path.name for path in media_directory.iterdir())

        manager_node.stop()
        shutil.move(media_directory / "00.jpg", media_directory / "cat.jpg")
        manager_node.start()
        report = json.loads(indexer.stdout.readline())
        assert (report["moved"], report["unchanged"]) == (1, 11)

        start_service("server")
        wait_until(lambda: is_server_ready(port))
        search_url = f"http://127.0.0.1:{port}/v1/search"
        params = {"q": "a cat", "k": 3}
        assert requests.get(search_url, params, timeout=60).status_code == 401
        response = requests.get(search_url, params, headers={"Authorization": f"Bearer {API_KEY}"}, timeout=120)
        assert {Path(hit["path"]).name for hit in response.json()["hits"]} == {"cat.jpg", "04.jpg", "08.jpg"}
        for worker in workers:
            worker.terminate()
        assert [worker.wait(timeout=60) for worker in workers] == [0, 0]
