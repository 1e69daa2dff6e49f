"""Many runs on the cases that they share: their order, how sure it is, and its price."""
