"""The errors that users see. Each message names the thing, the cause and the next step."""


class CbirError(Exception):
    """A request that cannot be met. The command line prints the message, with no traceback."""


class UnusableFile(CbirError):
    """One file cannot be indexed. A batch records the message as the reason, and carries on."""
