import pytest


@pytest.fixture(autouse=True)
def _only_marked_tests_draw_the_page(without_the_page):
    pass
