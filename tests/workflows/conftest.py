import pytest


@pytest.fixture(autouse=True)
def pages_only_where_marked(without_the_page):
    """Most of these tests read a result, and not the report.html that is stored with its run."""
