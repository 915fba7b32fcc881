"""Tests the cache of downloads and clips."""

from scenefind.server.file_cache import FileCache


def test_file_cache_evicts_least_recently_used_file():
    cache = FileCache(max_bytes=25)
    paths = [cache.get_file(key, lambda path: path.write_bytes(b"x" * 10)) for key in "abac"]
    assert [path.exists() for path in paths] == [True, False, True, True]
    cache.close()
    assert not paths[0].parent.exists()
