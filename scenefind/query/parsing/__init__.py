"""Turns the text of a query into a `ParsedQuery`."""
