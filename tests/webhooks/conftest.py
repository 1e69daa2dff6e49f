import pytest

from support.webhooks import Receiver, StubNetwork


@pytest.fixture
def stub():
    return StubNetwork()


@pytest.fixture
def receiver():
    with Receiver() as made:
        yield made
