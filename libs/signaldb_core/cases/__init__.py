"""What a test case is, in a file, in code and in a stored set alike."""
