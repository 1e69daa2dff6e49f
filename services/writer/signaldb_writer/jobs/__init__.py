"""Work that runs beside the commit loop, never in it. `catalog` lists the jobs, and `runner` runs them."""
