"""The one exception that marks a user's mistake."""


class UserError(ValueError):
    """Its message names the cause and the remedy. The command line prints it without a traceback."""
