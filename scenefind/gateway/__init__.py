"""The `_search` gateway: a proxy to the user's cluster that adds visual matches to searches of attached indices."""
