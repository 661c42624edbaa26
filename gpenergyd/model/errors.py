"""Failures that a user can put right. The commands print them as one message and exit with their status."""

import errno
import os


class UserError(Exception):
    """Something could not be done. The message names the cause and, where there is one, the next step."""

    exit_status = 1


class InputError(UserError):
    """A file, setting or argument is not acceptable."""

    exit_status = 2


class NotRunningError(UserError):
    """No daemon answers."""

    exit_status = 3


class NotPermittedError(UserError):
    """The caller lacks the rights."""

    exit_status = 4


class MissingExtraError(UserError):
    """An optional dependency is not installed."""

    exit_status = 5


class NotGivenBackError(UserError):
    """Some changes to the machine could not be undone."""

    def __init__(self, problems: list[str]) -> None:
        super().__init__("could not give everything back: " + "; ".join(problems))


class CannotExecuteError(UserError):
    """A command could not be started. The exit status is a shell's."""

    def __init__(self, program: str, code: int) -> None:
        super().__init__(f"cannot run {program}: {os.strerror(code)}")
        self.exit_status = 127 if code == errno.ENOENT else 126


def as_user_error(error: UserError | OSError) -> UserError:
    if isinstance(error, UserError):
        return error
    if not error.filename:
        return UserError(error.strerror or error)
    kind = NotPermittedError if isinstance(error, PermissionError) else InputError
    return kind(f"{error.filename}: {error.strerror}")
