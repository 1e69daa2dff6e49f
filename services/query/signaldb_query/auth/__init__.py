"""Who is asking: API keys in headers, and browsers that have signed in."""
