"""Failures that a user can put right. The commands print them as one message and exit with their status."""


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

    def __init__(self, program: str, error: OSError) -> None:
        super().__init__(f"cannot run {program}: {error.strerror}")
        self.exit_status = 127 if isinstance(error, FileNotFoundError) else 126
