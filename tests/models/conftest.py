import pytest


@pytest.fixture(autouse=True)
def pages_only_where_marked(without_the_page):
    """These tests read a run's calls and scores."""


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr("evalkit.models.backends.batch._FIRST_POLL_S", 0.01)
