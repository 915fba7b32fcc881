"""Zero-shot applications of the embedding space: `describe`, `classify` and `illustrate`."""
