"""The exit codes of the `scenefind` command."""

EXIT_FAILURE, EXIT_BAD_INPUT, EXIT_PARTIAL, EXIT_SERVICE_ERROR, EXIT_FILES_FAILED = 1, 2, 3, 4, 5
