"""People's reviews of what the judges said."""
