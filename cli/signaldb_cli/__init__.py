"""The `signaldb-cli` command."""
