import pytest

from sunlayer.io import limits
from sunlayer.model import model


@pytest.fixture
def small_memory_limit(monkeypatch):
    """Make small arrays count as large ones, and go in several blocks."""
    monkeypatch.setattr(limits, "IN_MEMORY", 1000)
    monkeypatch.setattr(model, "_MAX_TILE_ELEMENTS", 2**12)
