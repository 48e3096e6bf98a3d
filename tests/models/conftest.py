import pytest


@pytest.fixture(autouse=True)
def pages_only_where_marked(without_the_page):
    """These tests read a run's calls and scores."""


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr("evalkit.models.traffic.health._LONGEST_WAIT_S", 0.01)
