"""Reasons to leave a call that the tables of several libraries give."""

from functools import cache

from sparseops._integrations.decision import Small

NEEDS_ML_DTYPES = "bfloat16 needs the ml_dtypes package"


@cache
def too_small(least: int, unit: str) -> Small:
    """The reason for a call that has fewer than `least` entries, multiplications or other `unit`."""
    return Small(f"small: under {least:,} {unit}" if least > 1 else f"small: no {unit}")
