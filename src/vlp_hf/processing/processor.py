"""Images and texts to a model's inputs: what the approaches' processors share."""

import copy
import inspect
import tempfile
import textwrap
import warnings
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from os import PathLike
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor
from transformers import (
    AutoConfig,
    AutoTokenizer,
    BaseImageProcessor,
    BatchFeature,
    BertTokenizer,
    PreTrainedConfig,
    PreTrainedTokenizerBase,
    ProcessorMixin,
)

from vlp_hf.checkpoints import Checkpoint, is_foreign, open_checkpoint, processor_home, split_hub_options
from vlp_hf.checkpoints.repository import Repository
from vlp_hf.errors import InputError, require_settings
from vlp_hf.hub import remote_code
from vlp_hf.hub.upload import create_repo, upload
from vlp_hf.processing.images import ImageSource
from vlp_hf.processing.pixels import as_list
from vlp_hf.processing.regions import RegionSource
from vlp_hf.processing.tokenizers import TruncationWarning, encode_for_dual_encoder, load_tokenizer, with_text_bounds

MAX_TEXT_CHARACTERS = 1_000_000
_COUNTING_BATCH = 10_000
_PADDINGS = (True, False, "longest", "max_length")
_TRUNCATIONS = (True, False, "longest_first", "do_not_truncate")
_TOWER_FOLDER = "text_tower"


class Token(NamedTuple):
    id: int
    word: int = -1  # numbers the words of a segment; -1 for control tokens


class FusionProcessor(ProcessorMixin):
    """An image processor and a tokenizer. Texts are cut to `max_length` tokens, control tokens included."""

    image_processor_type: ClassVar[type]
    default_max_length: ClassVar[int] = 40
    image_processor: BaseImageProcessor
    tokenizer: PreTrainedTokenizerBase
    reads_regions: ClassVar[bool] = False  # in place of pixels
    region_source: RegionSource | None = None  # finds them in raw images
    use_tags = False
    _tower_tokenizer: PreTrainedTokenizerBase | None = None  # a dual encoder's own

    def __init__(
        self, image_processor: BaseImageProcessor, tokenizer: PreTrainedTokenizerBase, max_length: int | None = None
    ) -> None:
        super().__init__(image_processor, with_text_bounds(tokenizer))
        self.max_length = max_length or min(self.default_max_length, tokenizer.model_max_length)

    def __call__(
        self,
        images: Any = None,
        text: str | Sequence[str] | None = None,
        padding: bool | str = True,
        truncation: bool | str = True,
        max_length: int | None = None,
        return_tensors: str | None = "pt",
        read_mask: bool = False,
        max_positions: int | None = None,
    ) -> BatchFeature:
        """Build a model's inputs.

        Args:
            images: one image for all texts, one per text, or for visual reasoning a list of images per text. An image
                that recurs is processed once, and `image_index` then gives each text's image.
            text: one text for all images, one per image, or None for captioning.
            padding: "max_length" pads to `max_length`; otherwise texts are padded to the longest, as tensors need.
            truncation: False makes an over-long text an error.
            read_mask: whether "[MASK]" in the text is the mask token. No other control token can be typed.
            max_positions: a text that does not fit in `max_length` may take this many tokens, and tags give way to it.
        """
        if images is None:
            raise InputError("The processor needs images. For text alone, use processor.tokenizer.")
        rows = as_list(images)
        texts = [text or ""] if text is None or isinstance(text, str) else list(text)
        if not texts or (len(rows) != len(texts) and 1 not in (len(rows), len(texts))):
            raise InputError(f"Got {len(rows)} images for {len(texts)} texts. Pass one of either, or as many of each.")
        if len(rows) == 1:
            rows = rows * len(texts)
        if len(texts) == 1:
            texts = texts * len(rows)
        distinct, index = self.read_images(rows)
        options = {"padding": padding, "truncation": truncation, "max_length": max_length, "read_mask": read_mask}
        options["max_positions"] = max_positions
        inputs = self.encode_images(distinct, index) | self.encode_pairs(texts, distinct, index, **options)
        del inputs["word_ids"]
        return BatchFeature(inputs, tensor_type=return_tensors)

    def read_images(self, rows: Sequence[Any]) -> tuple[list[Any], Tensor]:
        """Read each distinct image once. Returns them, and their places shaped like `rows`, which may hold lists."""
        nested = isinstance(rows[0], list | tuple)
        if nested and len({len(row) for row in rows}) > 1:
            raise InputError(f"Every text needs the same number of images; got {[len(row) for row in rows]}.")
        flat = [image for row in rows for image in row] if nested else rows
        by_identity = {id(image): image for image in flat}
        keys = {identity: self.image_processor.key(image) for identity, image in by_identity.items()}
        sources = {keys[id(image)]: image for image in flat}
        places = {key: place for place, key in enumerate(sources)}
        index = torch.tensor([places[keys[id(image)]] for image in flat])
        return self.read(list(sources.values())), index.view(len(rows), -1) if nested else index

    def read(self, images: Sequence[Any]) -> list[Any]:
        """Bring images into the form that the image processor and `tags` take."""
        return self.image_processor.read(images)

    def random_image(self, config: PreTrainedConfig, variant: int) -> Any:
        """A small image to trace a model with. Odd and even variants differ in shape."""
        return torch.rand(3, 64, 96) if variant % 2 else torch.rand(3, 96, 64)

    def tags(self, image: ImageSource) -> str:
        """The words that describe an image and follow the text as a second segment."""
        return ""

    def encode_images(self, images: Sequence[Any], index: Tensor) -> dict[str, Tensor]:
        inputs = dict(self.image_processor(images, return_tensors="pt"))
        if not torch.equal(index.flatten(), torch.arange(len(images))):
            return inputs | {"image_index": index}
        return {name: tensor.unflatten(0, index.shape) for name, tensor in inputs.items()}

    def encode_pairs(
        self, texts: Sequence[str], images: Sequence[Any], index: Tensor, **options: Any
    ) -> dict[str, Tensor]:
        """Encode each text with the tags of its image, or once with those of each of its images."""
        tags = [self.tags(image) for image in images]
        if not any(tags):
            return self.encode_text(texts, **options)
        repeated = [text for text in texts for _ in range(index[0].numel())]
        encoded = self.encode_text(repeated, [tags[place] for place in index.flatten()], **options)
        return {name: tensor.unflatten(0, index.shape) for name, tensor in encoded.items()}

    def encode_text(
        self,
        texts: Sequence[str],
        tags: Sequence[str] | None = None,
        padding: bool | str = True,
        truncation: bool | str = True,
        max_length: int | None = None,
        read_mask: bool = False,
        max_positions: int | None = None,
    ) -> dict[str, Tensor]:
        """Build `[CLS] text [SEP] tags [SEP]`. `word_ids` numbers each row's words, with -1 for all else."""
        max_length = max_length or self.max_length
        if padding not in _PADDINGS or truncation not in _TRUNCATIONS:
            raise InputError(f"padding must be one of {_PADDINGS}, and truncation one of {_TRUNCATIONS}.")
        if max_length < 3:
            raise InputError(f"max_length must leave room for [CLS], a word and [SEP]; got {max_length}.")
        first, separator = Token(self.tokenizer.cls_token_id), Token(self.tokenizer.sep_token_id)
        tokenize: Callable = self._tokenize_around_masks if read_mask else self._tokenize
        limit = max_positions or max_length
        rows, num_cut = [], 0
        for typed, text, tag_tokens in zip(
            texts, tokenize(texts), self._tokenize(tags or [""] * len(texts)), strict=True
        ):
            text_length, tag_length = self.fit(len(text), len(tag_tokens), max_length)
            if text_length < len(text) and max_positions:
                text_length = min(len(text), max_positions - 2)
                tag_length = max(min(tag_length, max_positions - text_length - 3), 0)
            if text_length < len(text) and truncation in (False, "do_not_truncate"):
                raise InputError(
                    f"The text {textwrap.shorten(typed, 50)!r} has {len(text) + 2} tokens, and does not fit in "
                    f"{limit}. Shorten it, or pass truncation=True."
                )
            num_cut += text_length < len(text)
            row = [(token.id, 1, 0, token.word) for token in (first, *text[:text_length], separator)]
            if tag_length:
                offset = text[-1].word + 1 if text else 0
                row += [(token.id, 1, 1, offset + token.word) for token in tag_tokens[:tag_length]]
                row.append((separator.id, 1, 1, -1))
            rows.append(row)
        if num_cut:
            message = f"{num_cut} of {len(texts)} texts do not fit in {limit} tokens, and are truncated."
            warnings.warn(message, TruncationWarning, stacklevel=1)
        width = limit if padding == "max_length" else max(map(len, rows))
        table = torch.tensor([row + [(self.tokenizer.pad_token_id, 0, 0, -1)] * (width - len(row)) for row in rows])
        columns = table.permute(2, 0, 1).contiguous()
        encoded = dict(zip(("input_ids", "attention_mask", "token_type_ids", "word_ids"), columns, strict=True))
        return encoded if self._tower_tokenizer is None else encoded | {"tower_ids": self.encode_for_tower(texts)}

    def encode_for_tower(self, texts: Sequence[str]) -> Tensor:
        """The texts `(texts, length)` as the dual encoder that the model starts from reads them."""
        if self._tower_tokenizer is None:
            raise InputError("This processor has no dual encoder. Use the one that was made with the model.")
        tokenizer = self._tower_tokenizer
        return encode_for_dual_encoder(tokenizer, texts, tokenizer.model_max_length)["input_ids"]

    def encode_tags(self, images: Sequence[Any], max_length: int | None = None) -> dict[str, Tensor]:
        """Each image's tags alone, for embedding it without a text. Empty for a model that reads no tags."""
        if not self.use_tags:
            return {}
        encoded = self.encode_text([""] * len(images), [self.tags(image) for image in images], max_length=max_length)
        return {"tag_ids": encoded["input_ids"], "tag_mask": encoded["attention_mask"]}

    def count_truncated(self, texts: Iterable[str], max_length: int) -> int:
        """How many of `texts` lose their end in `max_length` tokens, however few tags follow them."""
        remaining, count = iter(texts), 0
        while batch := list(islice(remaining, _COUNTING_BATCH)):
            lengths = map(len, self._tokenize(batch))
            count += sum(self.fit(length, 0, max_length)[0] < length for length in lengths)
        return count

    def max_length_for(self, config: PreTrainedConfig) -> int:
        """`max_length`, or less where the model has fewer positions."""
        return min(self.max_length, config.max_position_embeddings)

    def fit(self, text_length: int, tag_length: int, max_length: int) -> tuple[int, int]:
        """How many tokens of the text and of the tags to keep. The longer one loses its end; the tags on a tie."""
        if not tag_length:
            return min(text_length, max_length - 2), 0
        room = max_length - 3
        tag_length = min(tag_length, max(room - text_length, room // 2))
        return min(text_length, room - tag_length), tag_length

    def _tokenize(self, texts: Sequence[str]) -> list[list[Token]]:
        for text in texts:
            if not isinstance(text, str):
                raise InputError(f"A text must be a string, not {text!r}.")
            if len(text) > MAX_TEXT_CHARACTERS:
                raise InputError(f"A text has {len(text):,} characters, over the limit of {MAX_TEXT_CHARACTERS:,}.")
        distinct = list(dict.fromkeys(texts))
        encoded = self.tokenizer(distinct, add_special_tokens=False, split_special_tokens=True, verbose=False)
        tokens = {
            text: list(map(Token, encoded["input_ids"][row], encoded.word_ids(row)))
            for row, text in enumerate(distinct)
        }
        return [tokens[text] for text in texts]

    def _tokenize_around_masks(self, texts: Sequence[str]) -> list[list[Token]]:
        mask = Token(self.tokenizer.mask_token_id)
        pieces = (self._tokenize([piece.rstrip() for piece in text.split(self.tokenizer.mask_token)]) for text in texts)
        return [[token for piece in row for token in (*piece, mask)][:-1] for row in pieces]

    def to_dict(self) -> dict[str, Any]:
        plain = copy.copy(self)
        has_tower = plain.__dict__.pop("_tower_tokenizer", None) is not None  # it is saved in a folder of its own
        settings = ProcessorMixin.to_dict(plain) | ({"text_tower": _TOWER_FOLDER} if has_tower else {})
        settings["image_processor"]["auto_map"] = remote_code.auto_map("AutoImageProcessor")
        return settings | {"auto_map": remote_code.auto_map("AutoProcessor")}

    def save_pretrained(self, save_directory: str | PathLike[str], push_to_hub: bool = False, **kwargs: Any) -> Any:
        if kwargs and not push_to_hub:
            raise InputError(f"{min(kwargs)} has no effect without push_to_hub=True.")
        files = super().save_pretrained(save_directory)
        if self._tower_tokenizer is not None:
            self._tower_tokenizer.save_pretrained(Path(save_directory, _TOWER_FOLDER))
        remote_code.save(save_directory)
        if push_to_hub:
            self.push_to_hub(kwargs.pop("repo_id", Path(save_directory).name), **kwargs)
        return files

    def push_to_hub(
        self, repo_id: str, *, private: bool | None = None, token: str | bool | None = None, **options: Any
    ) -> Any:
        """Upload the processor alone. transformers' own method adds a blank card, and fails on folders two deep."""
        with tempfile.TemporaryDirectory() as folder:
            self.save_pretrained(folder)
            return upload(folder, create_repo(repo_id, private, token), token, **options)

    @classmethod
    def from_config(
        cls,
        config: PreTrainedConfig,
        tokenizer: PreTrainedTokenizerBase,
        dual_encoder: str | PathLike[str] | None = None,
        **settings: Any,
    ) -> Self:
        """The processor that suits a model's `config`, and the `dual_encoder` that the model starts from.

        `settings` are its own arguments and its image processor's.
        """
        if (dual_encoder is None) != (config.dual_encoder is None):
            raise InputError("Give the processor the same dual_encoder as the model, or give neither one.")
        if len(tokenizer) > config.vocab_size:
            raise InputError(
                f"The tokenizer has {len(tokenizer)} tokens and the model {config.vocab_size}. Name the model's own."
            )
        max_length = min(cls.default_max_length, config.max_position_embeddings)
        processor = cls(cls.image_processor_type(), tokenizer, max_length)
        if dual_encoder is not None:
            length = config.dual_encoder["text_length"]
            processor._tower_tokenizer = AutoTokenizer.from_pretrained(dual_encoder, model_max_length=length)
        return processor.configure(**cls.settings_for(config) | settings)

    def configure(
        self, tokenizer: PreTrainedTokenizerBase | str | PathLike[str] | None = None, **settings: Any
    ) -> Self:
        """Change, in place, this processor's settings or its image processor's."""
        if tokenizer is not None:
            self.tokenizer = with_text_bounds(load_tokenizer(tokenizer))
        for name in settings.keys() & inspect.signature(type(self).__init__).parameters.keys():
            setattr(self, name, settings.pop(name))
        current = vars(self.image_processor)
        require_settings(type(self).__name__, settings, self.image_processor.setting_names)
        self.image_processor = type(self.image_processor)(**current | settings)
        return self

    @classmethod
    def settings_for(cls, config: PreTrainedConfig) -> dict[str, Any]:
        """The settings that follow from a model's config."""
        return {}

    @classmethod
    def config_settings(cls, settings: dict[str, Any], dual_encoder: str | PathLike[str] | None) -> dict[str, Any]:
        """The fields of a new model's config that follow from its processor's `settings`, which this may complete."""
        return {}

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | PathLike[str], **kwargs: Any) -> Any:
        """Load a saved processor, or build the one that belongs to a foreign checkpoint."""
        hub_options, settings = split_hub_options(kwargs)
        home = processor_home(pretrained_model_name_or_path, hub_options)
        if home.name != str(pretrained_model_name_or_path):
            return cls.from_pretrained(home.name, **home.hub_options, **settings)
        if not is_foreign(pretrained_model_name_or_path, **hub_options):
            processor = super().from_pretrained(pretrained_model_name_or_path, **kwargs)
            if "text_tower" in Repository(pretrained_model_name_or_path, hub_options).json("processor_config.json"):
                hub_options["subfolder"] = str(PurePosixPath(hub_options.get("subfolder") or "", _TOWER_FOLDER))
                processor._tower_tokenizer = AutoTokenizer.from_pretrained(pretrained_model_name_or_path, **hub_options)
            return processor
        settings = {name: value for name, value in settings.items() if name[0] != "_" and name != "trust_remote_code"}
        checkpoint = open_checkpoint(pretrained_model_name_or_path, **hub_options)
        return cls.from_checkpoint(checkpoint, hub_options, **settings)

    @classmethod
    def from_checkpoint(
        cls,
        checkpoint: Checkpoint,
        hub_options: dict[str, Any],
        tokenizer: PreTrainedTokenizerBase | str | PathLike[str] | None = None,
        **settings: Any,
    ) -> Self:
        """The processor of a checkpoint. A foreign one without a tokenizer has BERT's uncased one."""
        if checkpoint.processor_settings is None:
            return cls.from_pretrained(checkpoint.name, **hub_options)._extended(tokenizer).configure(**settings)
        config = AutoConfig.for_model(checkpoint.model_type, **checkpoint.settings)
        settings = checkpoint.processor_settings | settings
        if checkpoint.has_tokenizer:
            own = BertTokenizer.from_pretrained(checkpoint.name, **hub_options)
            return cls.from_config(config, own, **settings)._extended(tokenizer)
        if tokenizer is None and config.vocab_size != 30522:
            raise InputError(f"{checkpoint.name} has no tokenizer, and its vocabulary is not BERT's. Name a tokenizer.")
        return cls.from_config(config, load_tokenizer(tokenizer), **settings)

    def _extended(self, tokenizer: PreTrainedTokenizerBase) -> Self:
        """Take a `tokenizer` that may add tokens to this one's, but gives none of them another id."""
        if tokenizer is None:
            return self
        tokenizer = load_tokenizer(tokenizer)
        if moved := self.tokenizer.get_vocab().items() - tokenizer.get_vocab().items():
            token, index = min(moved, key=lambda entry: entry[1])
            raise InputError(
                f"The model knows {token!r} as token {index}, and this tokenizer does not. "
                "Add your words to the model's own tokenizer with add_tokens."
            )
        return self.configure(tokenizer)
