"""Tenants, datasets, keys and sign-ins."""
