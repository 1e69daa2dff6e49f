"""What judges an answer: built-in checks, model judges and users' functions."""
