"""Builds the `Listing` of each type of source: directories, manifests and attached indices."""
