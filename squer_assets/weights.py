"""Find a Hugging Face model, for the local provider and the learned metrics alike."""

from pathlib import Path
from typing import Any, NamedTuple

from squer_assets.errors import InputError, require_extra
from squer_assets.hashing import digest, file_digest


class Weights(NamedTuple):
    source: str  # a folder, or a name on the hub
    commit: str | None
    hash: str  # covers the tokenizer and the chat template too


def find_weights(model: str, root: Path, revision: str | None = None) -> Weights:
    """A revision that is already downloaded is kept, so scores don't move when the hub does."""
    require_extra("models", "torch", "transformers")
    if (folder := root / model).is_dir():
        files = {path.name: file_digest(path) for path in folder.iterdir() if path.is_file()}
        return Weights(str(folder), None, digest(files))
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        config = try_to_load_from_cache(model, "config.json", revision=revision)
        if not isinstance(config, str):
            config = hf_hub_download(model, "config.json", revision=revision)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{model} is not a folder, and cannot be downloaded: {cause}\n"
            f"Check its name, or fetch it with `hf download {model}`."
        ) from None
    commit = Path(config).parent.name
    return Weights(model, commit, commit)


def quiet_transformers() -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def default_device() -> str:
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"
