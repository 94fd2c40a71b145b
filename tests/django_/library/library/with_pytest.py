import pytest

from library import stories


@pytest.mark.parametrize("run", ["first", "second"])
def test_db(db, run):
    stories.lending()


@pytest.mark.parametrize("run", ["first", "second"])
def test_transactional_db(transactional_db, run):
    stories.lending()


@pytest.mark.django_db(databases="__all__")
def test_several_databases():
    stories.archiving()
