"""The three companion indices of a library, and the serializers of their documents."""
