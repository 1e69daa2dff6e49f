"""One module per subject, each with a `commands` app that `main` mounts.

They are all imported for `--help`, so they import the client and the models inside their functions.
"""
