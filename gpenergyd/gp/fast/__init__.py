"""Regression on a line in linear time, by the fast Gauss transform and Kalman filters in C."""

from functools import partial

from gpenergyd.gp import moved

__getattr__ = partial(moved.find, "fast.fast_gp")
