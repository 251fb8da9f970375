"""Finding a model's folder: on this machine, in the hub's cache, or on the hub."""

import os
import re
from contextlib import suppress
from pathlib import Path

from .causes import first_line

# Settings and weights. Neither code nor pickles are fetched.
_FILES = ["*config.json", "model*.safetensors", "model.safetensors.index.json"]


def model_folder(name_or_folder: str | os.PathLike[str]) -> Path:
    """A folder that holds the model. Only an `owner/name` that is no local path goes to the hub.

    A cached model is used as it is, so it needs no network and does not change between runs.
    """
    name = os.fspath(name_or_folder)
    if (folder := Path(name).expanduser()).exists():
        return _complete(folder)
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) or not isinstance(name_or_folder, str):
        raise ValueError("there is no such folder, and it is not a name like owner/model")
    import huggingface_hub
    from huggingface_hub import errors

    with suppress(OSError, ValueError):  # not cached, or only in part
        cached = huggingface_hub.snapshot_download(
            name, allow_patterns=_FILES, local_files_only=True
        )
        return _complete(Path(cached))
    try:
        fetched = huggingface_hub.snapshot_download(name, allow_patterns=_FILES)
    except errors.GatedRepoError:
        raise ValueError("it is gated: ask for access on the hub, then `hf auth login`") from None
    except errors.RepositoryNotFoundError:
        raise ValueError("there is no such folder, and no public model of that name") from None
    except errors.LocalEntryNotFoundError as error:
        cause = first_line(error.__cause__ or error)
        raise ValueError(f"it is not cached, and the hub did not supply it ({cause})") from None
    return _complete(Path(fetched))


def _complete(folder: Path) -> Path:
    if not folder.is_dir():
        raise ValueError("it is a file; name the folder that holds config.json")
    if not (folder / "config.json").is_file():
        unfinished = ", as its training has not ended" * (folder / "run.json").exists()
        raise ValueError(f"it has no config.json{unfinished}")
    if not any(folder.glob("model*.safetensors")):
        raise ValueError("it has no model.safetensors, and pickled weights are never loaded")
    return folder


def refusal(name: str | os.PathLike[str], error: Exception) -> ValueError:
    return ValueError(f"{os.fspath(name)}: the model cannot be loaded: {first_line(error)}")
