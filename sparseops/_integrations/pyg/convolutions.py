"""A module path that pickles of release 70d2180 name. `stored.py` supplies its classes."""

from sparseops._integrations.pyg.stored import stored_class as __getattr__  # noqa: F401
