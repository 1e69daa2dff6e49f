"""The Evaluate pages, rendered on the server from the query service's operations."""
