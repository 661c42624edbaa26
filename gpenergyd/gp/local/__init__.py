"""Gaussian processes for large data, built from many small ones (Park, GPLP toolbox, 2012)."""
