"""`sparseops bench`: checks each result, and times it beside the installed libraries."""
