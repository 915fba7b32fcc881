"""The client for OpenSearch and Elasticsearch, and the management of the local OpenSearch node."""
