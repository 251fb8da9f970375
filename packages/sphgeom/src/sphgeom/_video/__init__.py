"""Video files, through PyAV. Only code that has met a video imports this."""

try:
    import av  # noqa: F401
except ImportError:
    raise ImportError("video needs PyAV: pip install av") from None
