"""One folder for each framework."""
