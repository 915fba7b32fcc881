"""The search pipeline. `searcher` calls its stages in order."""
