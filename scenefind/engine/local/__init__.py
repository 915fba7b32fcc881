"""The private OpenSearch node that scenefind runs when `SCENEFIND_URL` is not set."""
