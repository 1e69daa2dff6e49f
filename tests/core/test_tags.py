import pytest
from hypothesis import given
from hypothesis import strategies as st

from signaldb_core.records.tags import tags_in, tags_text


@pytest.mark.parametrize(
    ("text", "tags"),
    [
        (" a, b;c|a,,", ["a", "b", "c"]),
        ('["a, b", 7, null, ""]', ["a, b", "7"]),
        ("['a', 'b']", ["a", "b"]),
        ("[beta] a", ["[beta] a"]),
        ("[]", []),
    ],
)
def test_tags_are_read_as_people_write_them(text, tags):
    assert tags_in(text) == tags


@given(st.lists(st.text("[]\"',;| aé1", min_size=1).map(str.strip).filter(bool), unique=True))
def test_any_tags_are_read_back_whole(tags):
    assert tags_in(tags_text(tags) or "") == tags
