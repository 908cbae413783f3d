"""Sending a saved model to the Hub."""

from os import PathLike
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, RevisionNotFoundError

from vlp_hf.hub import readme, remote_code

# Named one by one: a run's folder also holds pickles, checkpoints, and logs with local paths.
_MODEL_FILES = [
    "config.json",
    "model.safetensors",
    "model.safetensors.index.json",
    "model-*.safetensors",
    "processor_config.json",
    "preprocessor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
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
    api = HfApi(token=token)
    if revision is not None and not revision.startswith("refs/pr/"):
        try:
            api.create_branch(repo_id, branch=revision, exist_ok=True)
        except HfHubHTTPError:
            if not options.get("create_pr"):  # which needs no right to write
                raise
    sends_card = readme.is_edited(Path(folder, readme.FILE)) or not readme.is_edited(_card(api, repo_id, revision))
    files = [*_MODEL_FILES, readme.FILE] if sends_card else _MODEL_FILES
    return api.upload_folder(
        repo_id=repo_id, folder_path=Path(folder), revision=revision, allow_patterns=files, **options
    )


def _card(api: HfApi, repo_id: str, revision: str | None) -> Path | None:
    try:
        return Path(api.hf_hub_download(repo_id, readme.FILE, revision=revision))
    except (EntryNotFoundError, RevisionNotFoundError):
        return None
