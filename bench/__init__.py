"""Times Ingot beside its peers. Run it with `make bench`."""
