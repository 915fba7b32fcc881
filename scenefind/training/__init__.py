"""Trains W on a library's captions, and evaluates rankings."""
