"""The sizes that hold for a value however it arrives."""

MAX_IDENTITY_BYTES = 256  # An id or a name, which is refused if it is longer.
MAX_VALUE_BYTES = 1 << 20  # Any other text, which is cut.
