"""Damaged files give a right result, or an error of ours that names them."""

import io
import json
import shutil
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tiny
from hypothesis import example, given
from hypothesis import strategies as st
from training import runs

import vlp_hf
from vlp_hf.data import load_dataset, undecoded
from vlp_hf.data.readers.streaming import stream_captions
from vlp_hf.processing.images import image_files, read_image
from vlp_hf.training import load_recipe
from vlp_hf.training.arguments import training_arguments

OSCAR = Path(__file__).parents[1] / "golden" / "vinvl" / "data" / "coco_caption"
CAPTIONS = ["a red circle", "two blue squares", "a star"]

pytestmark = pytest.mark.filterwarnings("ignore")


@st.composite
def damages(draw):
    """A function that cuts a file short, or overwrites, inserts or removes a few bytes, more often near its start."""
    share, junk = draw(st.integers(0, 999)) / 1000, draw(st.binary(max_size=4))
    lost = draw(st.sampled_from([len(junk), 0, 3, 10**9]))

    def damage(content):
        place = int(share**2 * len(content))
        return content[:place] + junk + content[place + lost :]

    return damage


def intact(content):
    return content


@contextmanager
def or_an_error_naming(*names, unless):
    """The block may end in an error that has one of these names, `unless` its input is sound."""
    try:
        yield
    except vlp_hf.InputError as error:
        assert not unless, f"Sound input was refused: {error}"
        assert any(name in str(error) for name in names)


def write_table(path, images):
    table = pa.table({"image": images, "caption": CAPTIONS})
    if path.suffix == ".parquet":
        pq.write_table(table, path)
    elif path.suffix == ".arrow":
        with pa.ipc.new_file(str(path), table.schema) as writer:
            writer.write_table(table)
    elif path.suffix == ".tar":
        samples = (
            {f"{n}.png": row["image"], f"{n}.txt": row["caption"].encode()} for n, row in enumerate(table.to_pylist())
        )
        runs.write_tar(path, {name: content for sample in samples for name, content in sample.items()})
    elif path.suffix == ".jsonl":
        path.write_text("\n".join(map(json.dumps, table.to_pylist())))
    else:
        path.write_text("image,caption\n" + "".join(f"{row['image']},{row['caption']}\n" for row in table.to_pylist()))


@pytest.mark.parametrize("form", ["JPEG", "PNG", "GIF", "WEBP", "TIFF", "BMP"])
@given(damages())
@example(damage=intact)
def test_images(form, damage):
    tiny.images()[0].save(file := io.BytesIO(), form)
    content = damage(file.getvalue())
    with or_an_error_naming("photo", unless=damage is intact):
        image = read_image({"bytes": content, "path": "photo"})
        assert image.mode == "RGB"
        if form == "PNG" or file.getvalue().startswith(content):  # checksums, or a cut that took no pixels
            assert image.size == tiny.images()[0].size
        if file.getvalue().startswith(content):
            assert image.tobytes() == read_image(file.getvalue()).tobytes()


def test_a_folder_of_images_includes_linked_folders_and_unsupported_photos_but_nothing_hidden(tmp_path):
    for name in ("elsewhere/a.png", "photos/b.heic", "photos/.thumbnails/c.png", "photos/notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "photos" / "linked").symlink_to(tmp_path / "elsewhere")
    assert [path.name for path in image_files(tmp_path / "photos")] == ["b.heic", "a.png"]


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
@given(damages())
@example(damage=intact)
def test_tables(tmp_path_factory, suffix, damage):
    path = tmp_path_factory.mktemp("table") / f"captions{suffix}"
    tiny.images()[0].save(path.with_name("photo.png"))
    write_table(path, ["photo.png"] * 3)
    path.write_bytes(content := damage(path.read_bytes()))
    with or_an_error_naming(path.name, unless=damage is intact):
        found = [row["caption"] for row in undecoded(load_dataset(path, "captions"))]
        assert all(any(caption in text for text in found) for caption in CAPTIONS if caption.encode() in content) or (
            suffix != ".jsonl" and len(set(found) - set(CAPTIONS)) <= 2
        )


@pytest.mark.parametrize(
    "name",
    [
        "test.feature.tsv",
        "test.feature.lineidx",
        "test.label.tsv",
        "test.label.lineidx",
    ],
)
@given(damages())
@example(damage=intact)
def test_tsv_files(tmp_path_factory, name, damage):
    folder = shutil.copytree(OSCAR, tmp_path_factory.mktemp("oscar") / "set")
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with or_an_error_naming(str(folder), unless=damage is intact):
        found, expected = regions_in(folder), regions_in(OSCAR)
        assert [features.shape for features, _ in found] == [features.shape for features, _ in expected]
        # The format has no checksums, so a few overwritten bytes can change a few values.
        pairs = list(zip(found, expected, strict=True))
        changed = sum((own[0] != right[0]).sum() + (own[1] != right[1]) for own, right in pairs)
        num_captions = len(found) // len({features.tobytes() for features, _ in expected})
        assert changed <= (0 if damage is intact or name.endswith("lineidx") else 2 * num_captions)


@cache
def regions_in(folder):
    rows = load_dataset(folder / "test.yaml", "captions")
    return [(row["image"]["features"], row["image"]["labels"]) for row in rows]


@pytest.mark.parametrize("suffix", [".tar", ".parquet", ".arrow"])
def test_whole_shards(suffix, tmp_path):
    images = [image for image, _ in runs.pictures()[:3]]
    write_table(tmp_path / f"shard{suffix}", images)
    rows = [(row["image"]["bytes"], row["caption"]) for row in stream_captions([str(tmp_path)])]
    assert rows == list(zip(images, CAPTIONS, strict=True))


@pytest.mark.parametrize("suffix", [".tar", ".parquet", ".arrow"])
@given(damages())
@example(damage=intact)
def test_shards_lose_no_row_unnoticed(tmp_path_factory, suffix, damage):
    path = tmp_path_factory.mktemp("shards") / f"shard{suffix}"
    write_table(path, [b"one", b"two", b"three"])
    path.write_bytes(damage(path.read_bytes()))
    with or_an_error_naming(path.name, unless=damage is intact):
        assert len(list(stream_captions([str(path)]))) == 3


@given(damages())
@example(damage=intact)
def test_recipe_files(tmp_path_factory, damage):
    path = tmp_path_factory.mktemp("recipe") / "mine.yaml"
    path.write_bytes(damage(b"extends: scenes/vilt\nglobal_batch_size: 8\ntraining: {max_steps: 5, seed: 1}\n"))
    with or_an_error_naming("mine.yaml", "Recipe", "shipped recipe", unless=damage is intact):
        assert training_arguments(load_recipe(path)).max_steps > 0


@given(
    st.sampled_from(["global_batch_size", "optimizer.groups", "training", "training.max_steps", "training.optim"]),
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
        lambda values: st.lists(values, max_size=2) | st.dictionaries(st.sampled_from(["match", "seed"]), values),
    ),
)
@example("training.max_steps", 7)
def test_recipe_values(key, value):
    with or_an_error_naming(key.partition(".")[0], unless=(key, value) == ("training.max_steps", 7)):
        args = training_arguments(load_recipe("scenes/vilt", runs.overrides(**{key: value})))
        assert isinstance(args.max_steps, int) and args.train_batch_size > 0
