import pytest

from support.batches import new_caller


@pytest.fixture
def place(store):
    return new_caller(store)[1].place
