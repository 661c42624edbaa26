"""Regression on a line in linear time, by the fast Gauss transform and Kalman filters in C."""
