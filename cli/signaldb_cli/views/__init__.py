"""How each answer looks in a terminal. Views print through `output` and `tables`, and do no I/O besides."""
