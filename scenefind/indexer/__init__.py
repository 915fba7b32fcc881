"""The write path: lists sources, plans changes, embeds media and maintains the indices of a library."""
