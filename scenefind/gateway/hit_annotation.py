"""Adds the `_scenefind` key to the hits that matched visually."""

from urllib.parse import quote, urlencode

from scenefind.gateway.dsl.gateway_search import GatewaySearch
from scenefind.gateway.matcher import DocumentMatch
from scenefind.query.explanation import explain_hit
from scenefind.schemas.json_types import Json

MEDIA_ROOT = "_scenefind"


def annotate_hits(response: Json, search: GatewaySearch) -> None:
    """Annotate the hits in `response`, the cluster's response to the rewritten `search`, in place."""
    for hit in response.get("hits", {}).get("hits", []):
        document = hit.get("_index"), hit.get("_id")
        for selection in search.selections:
            if match := selection.matches.get(document):
                # The caller may be able to read the document only through the alias that the search named.
                hit["_scenefind"] = _build_annotation(match, search.scope.target or hit["_index"])
                if selection.is_partial:
                    hit["_scenefind"]["partial"] = True
                break


def _build_annotation(match: DocumentMatch, target: str) -> Json:
    hit = explain_hit(match.scored_hit)
    annotation = hit.to_json()
    annotation.pop("owner", None)
    asset_path = f"/{MEDIA_ROOT}/{match.library_name}/{quote(hit.id, safe='')}"
    time_params = {} if hit.time is None else {"time": hit.time}
    return annotation | {
        "path": match.field_value,  # The caller must not see the attachment's URL prefix or directory.
        "thumbnail": f"{asset_path}/thumbnail?{urlencode({'index': target, **time_params})}",
        "media": f"{asset_path}/file?{urlencode({'index': target})}",
    }
