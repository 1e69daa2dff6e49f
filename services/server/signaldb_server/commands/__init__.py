"""The commands of `signaldb`."""
