"""The store's Alembic history."""

__all__: list[str] = []
