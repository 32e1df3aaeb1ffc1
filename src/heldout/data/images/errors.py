"""The failures of decoding one image."""


class DecodeError(Exception):
    """The reason why a file yields no image."""


class UnsupportedImageError(DecodeError):
    """The file is intact, but its format, bands or pages cannot be used as they are."""
