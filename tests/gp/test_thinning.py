import numpy as np

from gpenergyd.gp.thinning import thin

BINS = np.array([7, 7, 7, 7, 3, 7, 3, 3, 9])


def test_the_fullest_bins_lose_their_last_rows_and_a_rare_bin_none():
    assert thin(BINS, 5).tolist() == [0, 1, 4, 6, 8]


def test_rows_that_fit_are_all_kept():
    assert thin(BINS, 100).tolist() == list(range(9))
