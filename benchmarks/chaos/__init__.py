"""Jobs on the production set-up under random faults. `make chaos` runs it."""
