"""Saving and pushing a model."""

import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import Any, Self
from weakref import WeakKeyDictionary

from transformers import AutoImageProcessor, PreTrainedConfig

from vlp_hf.errors import InputError
from vlp_hf.hub import readme, remote_code
from vlp_hf.hub.card import THIS_FOLDER, Processor, card_text
from vlp_hf.hub.history import Event, record
from vlp_hf.hub.untrained import RandomStart
from vlp_hf.hub.upload import WEIGHT_FILES, create_repo, upload
from vlp_hf.utils.writing import draft_folder

logger = logging.getLogger(__name__)

_PUSH_OPTIONS = ("repo_id", "private", "token", "revision", "commit_message", "create_pr")
# Apart from the models, so that a copy of one does not copy a region source too.
_PROCESSORS: WeakKeyDictionary["HubModel", Processor] = WeakKeyDictionary()


class HubModel:
    """Goes before `PreTrainedModel`. Every save writes a card, and a push takes the processor along."""

    config: PreTrainedConfig
    name_or_path: str
    model_tags: list[str] | None
    _random_start: RandomStart | None = None
    card_file: Path | None = None  # the card of the folder that these weights last came from or went to

    @property
    def num_images(self) -> int:
        """How many images go into one prediction."""
        return 1

    @property
    def untrained_weights(self) -> frozenset[str]:
        """The weights that the checkpoint lacked, for as long as none of them has changed."""
        start = self._random_start
        return start.names if start is not None and start.still_holds(self) else frozenset()  # type: ignore[arg-type]

    def mark_untrained(self, names: frozenset[str]) -> None:
        self._random_start = RandomStart(self, names) if names else None  # type: ignore[arg-type]

    @contextmanager
    def as_trained(self) -> Iterator[None]:
        """Lift the refusal of a random head, for a Trainer that measures the model before its first update."""
        start, self._random_start = self._random_start, None
        try:
            yield
        finally:
            self._random_start = start

    def pair_with(self, processor: Processor) -> Self:
        """Name the processor that goes with this model into pushes and pipelines."""
        _PROCESSORS[self] = processor
        return self

    def find_processor(self) -> Processor | None:
        """The processor that this model was paired with, or else that of its checkpoint, if there is one."""
        if self not in _PROCESSORS and self.name_or_path:
            with suppress(OSError):  # the model was saved alone
                self.pair_with(self._load_processor())
        return _PROCESSORS.get(self)

    def _load_processor(self) -> Processor | None:
        return AutoImageProcessor.from_pretrained(self.name_or_path)

    def train(self, mode: bool = True) -> Self:
        if mode:  # the card's results may no longer be those of the weights
            self.card_file = None
            record(self.config, Event(kind="trained"))
        return super().train(mode)  # type: ignore[misc]

    def save_pretrained(
        self,
        save_directory: str | PathLike[str],
        is_main_process: bool = True,
        push_to_hub: bool = False,
        **kwargs: Any,
    ) -> None:
        """As in transformers, with a card and the file through which the Auto classes find this package."""
        pushing = {name: kwargs.pop(name) for name in _PUSH_OPTIONS if name in kwargs}
        if pushing and not push_to_hub:
            raise InputError(f"{min(pushing)} has no effect without push_to_hub=True.")
        self.config.auto_map = remote_code.auto_map("AutoConfig", "AutoProcessor", "AutoImageProcessor")
        vars(self.config).pop("untrained_weights", None)
        if self.untrained_weights:  # so that pipelines still refuse them after loading
            self.config.untrained_weights = sorted(self.untrained_weights)
        if not is_main_process:
            super().save_pretrained(save_directory, is_main_process=False, **kwargs)  # type: ignore[misc]
            return
        folder = Path(save_directory)
        with draft_folder(folder) as draft:  # a model that is there stays until this one is whole
            super().save_pretrained(draft, **kwargs)  # type: ignore[misc]
            written = {path.name for path in draft.iterdir()}
        if not written.isdisjoint(WEIGHT_FILES):  # whole weights that stayed would be loaded in place of new shards
            for path in [path for pattern in WEIGHT_FILES for path in folder.glob(pattern)]:
                if path.name not in written:
                    path.unlink()
        remote_code.save(save_directory)
        self.write_card(save_directory)
        if push_to_hub:
            self.push_to_hub(pushing.pop("repo_id", Path(save_directory).name), **pushing)

    def write_card(self, folder: str | PathLike[str], name: str = THIS_FOLDER, tags: list[str] | None = None) -> None:
        """Write `README.md` for a model that is loaded by `name`, unless the user has edited that file."""
        tags = [*(self.model_tags or ()), *(tags or ())]
        readme.write(Path(folder), card_text(self, _PROCESSORS.get(self), name, tags))
        self.card_file = Path(folder, readme.FILE).absolute()

    def push_to_hub(
        self,
        repo_id: str,
        *,
        processor: Processor | None = None,
        private: bool | None = None,
        token: str | bool | None = None,
        max_shard_size: int | str = "50GB",
        tags: str | list[str] | None = None,
        **options: Any,
    ) -> Any:
        """Upload the weights, processor and card in one commit.

        Args:
            repo_id: the repository, which is made if need be.
            processor: by default the one that this model was loaded, made or trained with.
            private: whether a new repository is private.
            token: by default that of the saved login.
            max_shard_size: the size above which the weights are split into several files.
            tags: more tags for the card.
            **options: `revision`, `commit_message`, `commit_description` and `create_pr`.
        """
        processor = processor or self.find_processor()
        repo_id, card_file = create_repo(repo_id, private, token), self.card_file
        with tempfile.TemporaryDirectory() as folder:
            if card_file is not None and readme.is_edited(card_file):
                shutil.copy(card_file, folder)
            if processor is None:
                logger.warning("This model's processor is not known. Pass processor=, or push it yourself.")
            else:
                self.pair_with(processor)
                processor.save_pretrained(folder)
            self.save_pretrained(folder, max_shard_size=max_shard_size)
            self.write_card(folder, repo_id, [tags] if isinstance(tags, str) else tags)
            self.card_file = card_file
            return upload(folder, repo_id, token, **options)
