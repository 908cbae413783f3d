"""Public caption sets with a layout of their own."""

import warnings
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from vlp_hf.data.image_ids import Picture
from vlp_hf.data.readers.source import Source
from vlp_hf.data.schema import Row, Splits
from vlp_hf.data.splits import split_in, splits_of
from vlp_hf.errors import InputError


def karpathy(source: Source) -> Splits:
    """`dataset_coco.json`, `dataset_flickr30k.json` and their like."""

    def rows(path: Path, images: list[Any], split: str) -> Iterator[Row]:
        for image in source.each(path, images):
            if image["split"] == split:
                picture = source.picture(image["filename"], image.get("cocoid"), image.get("filepath", split))
                yield from ({"image": picture, "caption": sentence["raw"].strip()} for sentence in image["sentences"])

    if source.is_file:
        paths = [source.path] if source.is_json_with("images") and not source.is_json_with("annotations") else []
    else:
        paths = [path for path, _ in source.matching(r"dataset_(?!infos?\.|dict\.).+\.json")]
        paths = [path for path in paths if "images" in source.json(path)]
    if not paths:
        return {}
    path, *others = paths
    if others:
        raise InputError(f"it holds both {path.name} and {others[0].name}. Give the path of one of them.")
    images = source.json(path)["images"]
    splits = dict.fromkeys(image["split"] for image in source.each(path, images))
    return {split: partial(rows, path, images, split) for split in splits}


def flickr_tokens(source: Source) -> Splits:
    """Lines of `name.jpg#0`, a tab and a caption, split by Flickr8k's lists where those lie beside them."""

    def captions(path: Path) -> Iterator[tuple[str, str]]:
        for line in source.lines(path):
            key, caption = line.split("\t", 1)
            yield key.rsplit("#", 1)[0], caption.strip()

    def rows(path: Path, split: str, listed: set[str] | None = None) -> Iterator[Row]:
        for name, caption in captions(path):
            if listed is None or name in listed:
                yield {"image": source.picture(name, split=split), "caption": caption}

    files = [path for path, _ in source.matching(r"(?!.*lemma).+\.token(\.txt)?")]
    lists = sorted(files[0].parent.glob("Flickr_8k.*Images.txt")) if files else []
    if not lists:
        return splits_of(rows, [("train", path) for path in files])
    names = {path.name.split(".")[1].removesuffix("Images"): set(map(str.strip, source.lines(path))) for path in lists}
    if unlisted := {name for name, _ in captions(files[0])}.difference(*names.values()):
        warnings.warn(f"Left out {len(unlisted)} images of {files[0]} that are in no split's list.", stacklevel=2)
    return {split: partial(rows, files[0], split, listed) for split, listed in names.items()}


def downloaded_pairs(source: Source) -> Splits:
    """Conceptual Captions and SBU as ViLT keeps them: `annot.json`, a list of `[path, caption]`."""

    def rows(path: Path, split: str) -> Iterator[Row]:
        pairs = source.json(path)
        # The paths are those of the machine that downloaded the set, so a name that only one of them has is enough.
        uses = Counter(PurePosixPath(file).name for file in {file for file, _ in source.each(path, pairs)})
        finder = source.image_finder(path.parent, source.files, lambda: (file for file, _ in pairs))
        for file, caption in source.each(path, pairs):
            picture, name = finder.picture(file, None, split), PurePosixPath(file).name
            if not picture.found and uses[name] == 1:
                picture = source.picture(name, split=split)
            yield {"image": picture, "caption": caption.strip()}

    return splits_of(rows, [(match[1] or "train", path) for path, match in source.matching(r"(?:(.+)_)?annot\.json")])


def url_lists(source: Source) -> Splits:
    """Conceptual Captions and SBU as published. Nothing is fetched: an image is the local file of its URL's name."""

    def pairs(path: Path) -> Iterator[tuple[str, str]]:
        if path.suffix == ".tsv":
            return ((caption, url) for caption, url in (line.rsplit("\t", 1) for line in source.lines(path)))
        captions = source.required(path, path.name.replace("urls", "captions")).read_text("utf-8-sig")
        return zip(captions.removesuffix("\n").split("\n"), source.lines(path), strict=True)

    def rows(path: Path, split: str) -> Iterator[Row]:
        uses = Counter(map(_file_name, {url for _, url in pairs(path)}))
        for caption, url in pairs(path):
            name = _file_name(url)
            # A file cannot be told to belong to one of several URLs that end alike.
            picture = source.picture(name, split=split) if uses[name] == 1 else Picture.absent(source.files.root / name)
            yield {"image": picture, "caption": caption.strip()}

    files = source.matching(r".*GCC.*\.tsv|SBU_captioned_photo_dataset_urls\.txt")
    return splits_of(rows, [(split_in(path.name) or "train", path) for path, _ in files])


def _file_name(url: str) -> str:
    return PurePosixPath(urlsplit(url.strip()).path).name
