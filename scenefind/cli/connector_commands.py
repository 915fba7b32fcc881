"""The command `connect`."""

from functools import partial
from typing import Annotated

import typer

from scenefind.cli.options import JsonOption, LibraryOption, print_json, print_line
from scenefind.errors import InputError


def connect_cluster(
    server: Annotated[str, typer.Argument(help="The URL of `scenefind serve`, as the cluster reaches it.")],
    field: Annotated[
        str, typer.Option("--field", help="The field of your documents that holds the path, URL or asset id.")
    ],
    allow_private_address: Annotated[
        bool, typer.Option("--private-address", help="Let the cluster's connectors call private addresses.")
    ] = False,
    library_name: LibraryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Install ML Commons connectors and a search pipeline, so that OpenSearch reranks with no proxy."""
    from scenefind.engine.client import connect_engine
    from scenefind.plugin_config.server_settings import ServerSettings
    from scenefind.plugin_config.settings import Settings
    from scenefind.server.credentials import Credentials, load_api_key
    from scenefind.server.ml_commons import install_connectors
    from scenefind.storage.mappings import validate_library_name

    settings = Settings.load(library=library_name)
    if not settings.url:
        raise InputError("Set SCENEFIND_URL to your cluster. The local node has no ML Commons.")
    library_name = validate_library_name(settings.library)
    token = Credentials(load_api_key(settings, ServerSettings.load())).session_token
    # A repeated request could create a second connector, so none is retried.
    send_request = partial(connect_engine(settings).send_request, retry_timeout=0)
    resource_ids = install_connectors(
        send_request, server, token, library_name, field, allow_private_address=allow_private_address
    )
    if as_json:
        print_json(resource_ids)
        return
    print_line(f"Rerank model {resource_ids['rerank_model']}, embeddings model {resource_ids['embeddings_model']}.")
    print_line(
        f"Search with ?search_pipeline={resource_ids['pipeline']}, "
        "and put the sentence in ext.rerank.query_context.query_text."
    )
    print_line(f'Each hit must return {field}: in "_source", or in "fields" if the name has dots.')
