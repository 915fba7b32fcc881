"""Real servers for the tests and benchmarks: OpenSearch, Elasticsearch and Valkey."""
