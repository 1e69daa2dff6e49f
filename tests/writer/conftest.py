import pytest

from support.batches import new_caller


@pytest.fixture
def dataset_key(store):
    return new_caller(store)[1].dataset_key
