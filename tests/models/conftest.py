import pytest


@pytest.fixture(autouse=True)
def pages_only_where_marked(without_the_page):
    """These tests read a run's calls and scores."""
