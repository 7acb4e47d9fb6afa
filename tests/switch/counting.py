from contextlib import contextmanager

from sparseops._api.runtime import ACCELERATED


@contextmanager
def counted():
    """Gives a dict, which after the block holds the products that were taken and left within it."""
    before, within = dict(ACCELERATED), {}
    yield within
    within.update({name: ACCELERATED[name] - before[name] for name in before})
