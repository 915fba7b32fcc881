"""Process-level utilities: threads, the console, lazy imports and file system paths."""
