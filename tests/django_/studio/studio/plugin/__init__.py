"""A library whose tasks are for a package that the project has not installed."""
