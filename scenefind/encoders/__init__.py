"""Models that embed images and texts, and the space in which their vectors are compared."""
