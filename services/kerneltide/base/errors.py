"""Errors that reach the user as one message, without a traceback."""


class KerneltideError(Exception):
    """A failure that is not the input's fault, such as an unreachable broker. Exit status 1."""


class InputError(KerneltideError):
    """Bad input or usage. The message names the file or option and the cause. Exit status 2."""
