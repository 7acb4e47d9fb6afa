"""One record for each operation, and the one way in which a record is run."""
