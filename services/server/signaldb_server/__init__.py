"""The `signaldb` command."""
