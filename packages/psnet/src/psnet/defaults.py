"""Defaults that the command's help shows, and so must import nothing."""

DEFAULT_MIN_SCORE = 0.5
