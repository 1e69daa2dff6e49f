"""One module for each page: what it reads from the query service, and what its forms do."""
