"""Builds fragment sets from the library's captions, from example photos, or from web image searches."""
