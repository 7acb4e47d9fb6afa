"""The folder that `sparseops run` puts on PYTHONPATH. Any module in it would shadow one of the program's."""
