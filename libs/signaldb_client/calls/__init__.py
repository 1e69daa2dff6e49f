"""The client's methods, with a class for each subject."""
