"""Defaults that the command line shows before anything heavy is imported."""

DEFAULT_MODEL = "facebook/detr-resnet-50"
DEFAULT_MIN_SCORE = 0.5
DEFAULT_EVERY = 1.0  # seconds between a video's frames
# In the config.json of a model that `reprcnn train` saved.
FORMAT = "reprcnn"
