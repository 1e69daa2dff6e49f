"""HTTP routes: thin wrappers that read parameters and call the functions beside this package."""
