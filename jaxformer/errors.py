"""The exception for invalid input, settings or environment, as opposed to a bug."""


class UserError(Exception):
    """Its message names the cause and the fix. The command line prints it without a traceback."""
