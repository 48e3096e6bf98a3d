import pytest


@pytest.fixture(autouse=True)
def pages_only_where_marked(without_the_page):
    """Most of these tests ask for the page that they read."""
