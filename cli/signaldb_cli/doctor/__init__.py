"""The checks of `signaldb-cli doctor`."""
