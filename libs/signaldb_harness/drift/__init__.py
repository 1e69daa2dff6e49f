"""Whether production has drifted, in its outputs or its scores."""
