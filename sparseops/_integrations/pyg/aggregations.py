"""A module that stored models name."""

from sparseops._integrations.pyg.stored import stored_class as __getattr__  # noqa: F401
