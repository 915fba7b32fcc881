"""Programs and models that are downloaded or built once, and stored in `SCENEFIND_CACHE`."""
