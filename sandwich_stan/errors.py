"""Refusals and doubts. Every message names the cause and the remedy."""


class SandwichError(Exception):
    """The base of every refusal."""


class ToolchainError(SandwichError):
    """CmdStan or its compiler is missing or broken."""


class ProgramError(SandwichError):
    """The Stan program is invalid, or its likelihood cannot be split into rows."""


class DataError(SandwichError):
    """The data do not suit the program."""


class OptionError(SandwichError):
    """An option is invalid, alone or beside another."""


class DrawsError(SandwichError):
    """The draws are unreadable, or did not come from this program and data."""


class EstimationError(SandwichError):
    """The model and data allow no trustworthy interval."""


class StorageError(SandwichError):
    """A result cannot be saved or loaded."""


class SandwichWarning(UserWarning):
    """A statistical doubt. Its text is also stored on the result."""
