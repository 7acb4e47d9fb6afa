"""Dense attention masks, with a row for each query. Between them they reach tiles, scattered entries and both."""

import numpy as np


def _gaps(queries, keys):
    return np.subtract.outer(np.arange(queries), np.arange(keys))


def causal(rng, queries, keys):
    return _gaps(queries, keys) >= 0


def window(rng, queries, keys):
    """A sliding window, in which some queries have no key, and some keys no query."""
    return (abs(_gaps(queries, keys)) <= 20) & (rng.random((queries, 1)) < 0.9) & (rng.random(keys) < 0.9)


def scattered(rng, queries, keys):
    return rng.random((queries, keys)) < 0.05


def mixed(rng, queries, keys):
    """A window, random entries, and two tokens that attend to all others and are attended to by them."""
    mask = window(rng, queries, keys) | scattered(rng, queries, keys)
    mask[3:4], mask[-1:], mask[:, 3:4], mask[:, -1:] = True, True, True, True
    return mask


KINDS = [causal, window, scattered, mixed]
