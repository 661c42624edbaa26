"""Errors that scikit-learn knows as its own. Only a program that has loaded scikit-learn imports this."""

from sklearn import exceptions

from gpenergyd.gp import model


class NotFittedError(model.NotFittedError, exceptions.NotFittedError):  # type: ignore[misc]
    """A model was used before `fit`."""


class DataConversionWarning(model.DataConversionWarning, exceptions.DataConversionWarning):  # type: ignore[misc]
    """The input had to be reshaped."""
