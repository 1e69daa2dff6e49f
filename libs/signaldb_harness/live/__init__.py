"""A live check: a few cases on a provider's model. `evals live` and the server's page share it."""
