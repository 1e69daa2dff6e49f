import pytest

from signaldb_core.errors import CannotStart
from signaldb_server.commands.serve import migrate
from support import postgres


def test_distributing_without_citus_names_what_is_missing(tmp_path, postgres_url):
    with pytest.raises(CannotStart, match="needs Postgres"):
        migrate(data_dir=tmp_path / "data", distribute=True)
    assert list(tmp_path.iterdir()) == []
    with postgres.database(postgres_url) as url, pytest.raises(CannotStart, match="CREATE EXTENSION citus"):
        migrate(database_url=url, distribute=True)
