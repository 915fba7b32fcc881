"""Values that cannot be read as a path or URL."""

INVALID_SOURCES = [
    "data:image/jpeg;base64," + "A" * 47_000,
    "x" * 40_000 + ".jpg",
    "a\0.jpg",
    "a\ud800.jpg",
    "file:///a%00.jpg",
    "file://[host/a.jpg",
    "http://[host/a.jpg",
]
