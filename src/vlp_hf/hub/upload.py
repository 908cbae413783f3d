"""Sending a saved model to the Hub."""

import tempfile
from os import PathLike
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi
from huggingface_hub.errors import RemoteEntryNotFoundError

from vlp_hf.errors import InputError
from vlp_hf.hub import readme, remote_code

WEIGHT_FILES = ["model.safetensors", "model.safetensors.index.json", "model-*-of-*.safetensors"]
# Named one by one: a run's folder also holds pickles, checkpoints, and logs with local paths.
_MODEL_FILES = [
    "config.json",
    *WEIGHT_FILES,
    "adapter_config.json",
    "adapter_model.safetensors",
    "processor_config.json",
    "preprocessor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "text_tower/*.json",
    "text_tower/*.model",
    "region_source/*.json",
    "region_source/*.safetensors",
    remote_code.FILE,
]


def create_repo(repo_id: str, private: bool | None = None, token: str | bool | None = None) -> str:
    """The repository's full id, made if need be."""
    return HfApi(token=token).create_repo(repo_id, private=private, exist_ok=True).repo_id


def upload(
    folder: str | PathLike[str],
    repo_id: str,
    token: str | bool | None = None,
    revision: str | None = None,
    **options: Any,
) -> Any:
    """Commit the model's files in `folder`. `options` are those of `HfApi.upload_folder`."""
    api, folder = HfApi(token=token), Path(folder)
    if options.get("create_pr") and revision not in (None, "main"):
        raise InputError(f"A pull request is opened against main, not {revision}. Drop create_pr or revision.")
    if revision is not None and revision != "main" and not revision.startswith("refs/pr/"):
        api.create_branch(repo_id, branch=revision, exist_ok=True)
    files = [*_MODEL_FILES, readme.FILE] if _prepare_card(api, folder, repo_id, revision) else _MODEL_FILES
    # A whole file that stayed behind would be loaded in place of new shards.
    replaced = WEIGHT_FILES if any(folder.glob("*.safetensors")) else None
    return api.upload_folder(
        repo_id=repo_id,
        folder_path=folder,
        revision=revision,
        allow_patterns=files,
        delete_patterns=replaced,
        **options,
    )


def _prepare_card(api: HfApi, folder: Path, repo_id: str, revision: str | None) -> bool:
    """Whether to send the folder's card. It takes along the metadata that was set on the Hub."""
    card = folder / readme.FILE
    if not card.is_file() or readme.is_edited(card):
        return card.is_file()
    with tempfile.TemporaryDirectory() as cache:  # an empty one, or a failed request would give an old copy
        try:
            on_hub = Path(api.hf_hub_download(repo_id, readme.FILE, revision=revision, cache_dir=cache))
        except RemoteEntryNotFoundError:
            return True
        if readme.has_edited_text(on_hub):
            return False
        readme.add_hub_metadata(card, on_hub)
    return True
