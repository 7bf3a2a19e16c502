"""The errors that a user can act on. Each message gives the place, the cause and the remedy."""


class StreamerError(Exception):
    """The root of every error that streamer raises on purpose."""


class SettingsError(StreamerError, ValueError):
    """A setting is unknown, out of range, or cannot change for this state."""


class InputError(StreamerError, ValueError):
    """An input cannot be read, or most of it is malformed."""


class GapError(InputError):
    """A topic no longer holds what comes after the state's position in it."""


class UnknownNodeError(InputError):
    """The query needs a node that no event has named."""


class StateError(StreamerError):
    """The state is missing, in use, damaged, of another format, or cannot be written."""


class ExportError(StreamerError):
    """A snapshot or a surprise score cannot be written."""


class DeviceMemoryError(StreamerError):
    """The GPU has no room for the tables or for a step."""


class DivergedError(StreamerError):
    """Training keeps yielding values that are not finite."""
