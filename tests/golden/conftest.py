import json
from pathlib import Path

import pytest


@pytest.fixture
def load_golden(request):
    """Return a function that reads a golden file. With `--update-golden` it first overwrites it with `actual`."""

    def load_file(name, actual):
        path = Path(__file__).with_name(f"{name}.json")
        if request.config.getoption("--update-golden"):
            path.write_text(json.dumps(actual, indent=1, sort_keys=True) + "\n")
        return json.loads(path.read_text())

    return load_file
