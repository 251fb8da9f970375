"""PSNet: an object detector that knows the angle it sees an object from."""

import lazy_loader

# The names are listed in __init__.pyi and imported on first use, so that `--help` is quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
