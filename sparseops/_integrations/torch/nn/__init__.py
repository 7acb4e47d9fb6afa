"""The modules and functions of `sparseops.nn`."""
