"""Parsing and rewriting of the query DSL."""
