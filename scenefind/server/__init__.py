"""The HTTP server: the search page, the API routes, and the dispatcher in front of the gateway."""
