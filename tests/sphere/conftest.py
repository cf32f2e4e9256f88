import json

import pytest


@pytest.fixture(scope="session")
def reference(data_dir):
    """Values computed independently of this project, and kept beside the public data."""
    path = data_dir.parent / "theory/sunlayer-reference.json"
    if not path.exists():
        pytest.skip(f"{path} does not exist")
    return json.loads(
        path.read_text().replace('"activation": "square"', '"activation": "poly:0,0,1"')
    )
