"""Choosing a subset of points that keeps the rare ones."""

import numpy as np

from gpenergyd.gp.model import Indices


def thin(bins: Indices, most: int) -> Indices:
    """At most `most` rows to keep, ascending, given each row's bin. The fullest bins lose their last rows."""
    order = np.argsort(bins, kind="stable")
    rank_in_bin = np.empty_like(order)
    rank_in_bin[order] = np.arange(len(bins)) - np.searchsorted(bins[order], bins[order])
    return np.sort(np.argsort(rank_in_bin, kind="stable")[:most])
