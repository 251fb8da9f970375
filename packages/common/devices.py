"""Choosing where a network runs."""

import torch

from .causes import first_line


def usable_device(name: str | None) -> torch.device:
    """The device of that name if it works or, without a name, a GPU if there is one."""
    if name is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        torch.zeros(1, device=name).cpu()
    except (AssertionError, ImportError, RuntimeError) as error:
        raise ValueError(f"the device {name!r} cannot be used: {first_line(error)}") from None
    return torch.device(name)
