"""Tenants, datasets, keys, members and sign-ins."""
