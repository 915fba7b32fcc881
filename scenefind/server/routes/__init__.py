"""The FastAPI routes.

`/openapi.json` is a public interface. Each route therefore sets its `operation_id` and `summary`, and its docstring is
the published description. A request model has no docstring, and is published under the `title` of its config.
"""
