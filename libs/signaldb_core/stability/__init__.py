"""Whether a case that flipped is flaky or broken, by its history and its reruns."""
