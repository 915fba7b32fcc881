"""The encoding stage: turns any type of query into an `EncodedQuery`."""

import numpy as np

from scenefind.encoders.space import EmbeddingSpace
from scenefind.query.context import SearchContext
from scenefind.query.set_blending import blend_fragment_sets, insert_taught_names
from scenefind.query.text_encoding import encode_parsed_query, encode_sentence_only
from scenefind.ranking.encoded_query import EncodedQuery
from scenefind.schemas.media_types import MediaKind
from scenefind.schemas.parsed_query import ParsedQuery
from scenefind.schemas.search import AssetQuery, ImageQuery, Query, TextQuery
from scenefind.storage.lookups import load_nearest_frame
from scenefind.system.paths import expand_user_path


def encode_query(query: ParsedQuery | Query, context: SearchContext) -> EncodedQuery:
    """Encode `query` in the space of `context`. A `TextQuery` that was not parsed is encoded as one vector."""
    match query:
        case ParsedQuery():
            return _encode_with_fragment_sets(query, context)
        case TextQuery():
            return encode_sentence_only(query.text, context.space)
        case ImageQuery():
            return _encode_image_query(query, context)
        case AssetQuery():
            return _encode_asset_query(query, context)


def encode_image_embedding(
    global_embedding: np.ndarray, space: EmbeddingSpace, kind: MediaKind = "photo"
) -> EncodedQuery:
    """Encode a search by example for the photo or video frame that has `global_embedding` (dim,)."""
    kind_space = space.select_for_kind(kind)
    return EncodedQuery.from_single_vector(
        weights=kind_space.ranking.image_weights,
        sentence_vector=kind_space.tile_for_temporal_pyramid(global_embedding),
        knn_vector=kind_space.project_images(global_embedding),
        media_kind=kind if space.video_space else None,
    )


def _encode_with_fragment_sets(parsed: ParsedQuery, context: SearchContext) -> EncodedQuery:
    """Encode `parsed`, and blend in the fragment sets that are already built."""
    taught_sets = context.set_cache.get_taught_sets()
    parsed = insert_taught_names(parsed, taught_sets)
    set_sources = set(context.set_settings.get_sources()) - context.space.profile.excluded_set_sources
    gathered_sets = context.set_cache.get_query_sets(parsed) if set_sources else {}
    encoded_query = encode_parsed_query(parsed, context.space)
    return blend_fragment_sets(
        encoded_query, context.space, gathered_sets, taught_sets, context.set_settings.set_pooling
    )


def _encode_image_query(query: ImageQuery, context: SearchContext) -> EncodedQuery:
    # A text search does not import the decoders.
    from scenefind.encoders.photo_embedding import embed_photo
    from scenefind.media.decoder_pool import get_shared_decoder_pool

    source = query.image if isinstance(query.image, bytes) else expand_user_path(query.image)
    decoders = get_shared_decoder_pool(context.settings.decode_timeout)
    features = embed_photo(source, decoders, context.space.encoder)
    return encode_image_embedding(features.global_embeddings[0].astype(np.float32), context.space)


def _encode_asset_query(query: AssetQuery, context: SearchContext) -> EncodedQuery:
    asset = context.get_asset(query.asset_id)
    features, frame_index = load_nearest_frame(context.store, context.space.encoder.id, asset, query.time)
    global_embedding = features.global_embeddings[frame_index].astype(np.float32)
    return encode_image_embedding(global_embedding, context.space, asset.kind or "photo")
