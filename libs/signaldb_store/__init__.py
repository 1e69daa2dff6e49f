"""Tables, the two engines, tenants and keys, and every SQL statement."""

__all__: list[str] = []
