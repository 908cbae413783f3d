"""Images and texts in the forms that people bring."""

import io
import struct
import warnings
import zlib

import numpy as np
import pytest
import tiny
import torch
from PIL import Image

import vlp_hf
from vlp_hf.processing.images import image_files, read_image

PICTURE = tiny.images()[0]


@pytest.fixture(scope="module")
def processor():
    return tiny.create("vilt", None, {"max_length": 10})[1]


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def rotated_by_exif():
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(PICTURE.transpose(Image.Transpose.ROTATE_90), "PNG", exif=exif), PICTURE


def transparent(mode):
    image, seen = (
        (PICTURE.quantize(8), PICTURE.quantize(8).convert("RGB"))
        if mode == "P"
        else (PICTURE.convert(mode), PICTURE.copy())
    )
    image.paste(9 if mode == "P" else (0, 0, 0, 0), (0, 0, 30, 30))
    seen.paste("white", (0, 0, 30, 30))
    if mode == "P":
        image.putpalette([*image.getpalette()[:24], *[0] * 6])
    return encoded(image, "PNG", **{"transparency": 9} if mode == "P" else {}), seen


GREY, PALETTE = PICTURE.convert("L"), PICTURE.quantize(16)
FILES = {
    "exif": rotated_by_exif(),
    "rgba": transparent("RGBA"),
    "palette": transparent("P"),
    "cmyk": (encoded(PICTURE.convert("CMYK"), "TIFF"), PICTURE),
    "grey": (encoded(GREY, "PNG"), GREY.convert("RGB")),
    "16-bit": (encoded(Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257), "PNG"), GREY.convert("RGB")),
    "8 bits in 16": (encoded(Image.fromarray(np.asarray(GREY).astype(np.uint16)), "PNG"), GREY.convert("RGB")),
    "8 bits in 32": (encoded(Image.fromarray(np.asarray(GREY).astype(np.int32)), "TIFF"), GREY.convert("RGB")),
    "animated": (encoded(PALETTE, "GIF", save_all=True, append_images=[GREY]), PALETTE.convert("RGB")),
    "webp": (encoded(PICTURE, "WEBP", lossless=True), PICTURE),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_file_gives_what_a_person_sees_in_every_form(processor, kind, tmp_path):
    data, seen = FILES[kind]
    (path := tmp_path / "image").write_bytes(data)
    expected = processor(seen, "")["pixel_values"]
    for form in (data, path, str(path), Image.open(path), {"path": str(path), "bytes": None}):
        assert torch.equal(processor(form, "")["pixel_values"], expected)


def test_a_heic_photo_is_found_and_read_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    PICTURE.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "IMG_1.HEIC", quality=95, exif=exif.tobytes())
    (file,) = image_files(tmp_path)
    assert np.abs(np.asarray(read_image(file), float) - np.asarray(PICTURE)).mean() < 3


@pytest.mark.parametrize("approach", ["vilt", "pixel_bert", "vinvl"])
def test_a_12_bit_scan_is_refused_until_its_depth_is_given(approach, tmp_path):
    levels = np.rint(np.asarray(GREY) / 255 * 4095).astype(np.uint16)
    forms = [levels, levels.astype(np.int64), Image.fromarray(levels), encoded(Image.fromarray(levels), "PNG")]
    unaware = tiny.create(approach)[1]
    tiny.create(approach, None, {"bit_depth": 12})[1].save_pretrained(tmp_path)
    aware = type(unaware).from_pretrained(tmp_path)
    for form in forms:
        with pytest.raises(vlp_hf.InputError, match="bit_depth"):
            unaware(form, "")
        torch.testing.assert_close(dict(aware(form, "")), dict(unaware(GREY, "")))


def test_a_deep_colour_file_that_would_turn_black_is_refused():
    def png(level):
        header = struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0)
        chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(struct.pack(">B3H", 0, level, level, level)), b"IEND"]
        framed = (struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks)
        return b"\x89PNG\r\n\x1a\n" + b"".join(framed)

    assert read_image(png(65535)).getpixel((0, 0)) == (255, 255, 255)
    assert read_image(png(4095), bit_depth=16).getpixel((0, 0)) == (15, 15, 15)
    with pytest.raises(vlp_hf.InputError, match="16-bit colour file"):
        read_image(png(4095))


def test_arrays_and_tensors(processor):
    levels = np.array(PICTURE)
    channels_first = torch.tensor(levels).permute(2, 0, 1)
    for form in (
        levels,
        levels / 255,
        levels.astype(np.int64),
        channels_first,
        channels_first / 255,
        channels_first[None],
    ):
        assert torch.equal(processor(form, "")["pixel_values"], processor(PICTURE, "")["pixel_values"])


@pytest.mark.parametrize("array", [np.full((8, 8, 3), 2.0), np.full((8, 8, 3), np.nan), np.zeros((8, 8, 2)), 7])
def test_a_value_that_is_no_picture_is_refused(processor, array):
    with pytest.raises(vlp_hf.InputError, match="image"):
        processor(array, "")


@pytest.mark.parametrize("size", [(1, 1), (2000, 20), (20, 2000)])
@pytest.mark.parametrize("approach", tiny.APPROACHES)
def test_extreme_shapes_and_empty_text(approach, size):
    model, processor = tiny.create(approach, "vqa")
    assert model(**processor(PICTURE.resize(size), "")).logits.isfinite().all()


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_bad_files_are_named(processor, tmp_path):
    (tmp_path / "cut.jpg").write_bytes(encoded(PICTURE, "JPEG")[:700])
    (tmp_path / "text.png").write_text("no picture")
    Image.new("1", (14000, 14000)).save(tmp_path / "huge.png")
    for name in ("cut.jpg", "text.png", "huge.png", "absent.jpg"):
        with pytest.raises(vlp_hf.InputError, match=name):
            processor([PICTURE, tmp_path / name], "")


def test_long_texts_are_truncated_with_one_warning(processor):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        ids = processor(PICTURE, ["red " * 60, "blue " * 70])["input_ids"]
    assert str(caught[0].message).startswith("2 of 2 texts")
    assert len(caught) == 1 and ids.shape == (2, 10) and (ids[:, -1] == processor.tokenizer.sep_token_id).all()


def test_typed_control_tokens_stay_text(processor):
    tokenizer, text = processor.tokenizer, "[SEP] a [MASK]"
    controls = torch.tensor([tokenizer.sep_token_id, tokenizer.mask_token_id])
    for read_mask, expected in ((False, []), (True, [tokenizer.mask_token_id])):
        inner = processor(PICTURE, text, read_mask=read_mask)["input_ids"][0, 1:-1]
        assert inner[torch.isin(inner, controls)].tolist() == expected


def test_mixed_sizes_need_no_arguments_and_pairs_are_stacked(processor):
    assert processor(images=tiny.images(), text=tiny.TEXTS)["pixel_values"].shape == (4, 3, 96, 96)
    assert processor([tiny.images()[:2], tiny.images()[2:]], tiny.TEXTS[:2])["pixel_values"].shape == (2, 2, 3, 96, 96)
    assert isinstance(processor(PICTURE, "a", return_tensors="np")["input_ids"], np.ndarray)
    with pytest.raises(vlp_hf.InputError, match="2 images for 4 texts"):
        processor(tiny.images()[:2], tiny.TEXTS)


def test_resizing_the_vocabulary_keeps_an_untied_decoder():
    model, processor = tiny.create("vilt", "masked_lm")
    inputs, size = processor(PICTURE, "a red circle"), model.config.vocab_size
    before = model(**inputs).logits
    model.tie_weights()
    model.resize_token_embeddings(size + 3)
    torch.testing.assert_close(model(**inputs).logits[..., :size], before)


def test_vinvl_says_how_to_add_a_region_source():
    _, processor = tiny.create("vinvl", None, {"region_source": None})
    with pytest.raises(vlp_hf.InputError, match=r"processor\.region_source ="):
        processor(PICTURE, "a star")


def test_vinvl_refuses_regions_of_another_source():
    model, processor = tiny.create("vinvl", "vqa")
    (regions,) = processor.read([PICTURE])
    expected = model(**processor(PICTURE, "a star")).logits
    with pytest.raises(vlp_hf.InputError, match="allow_other_source"):
        processor(regions | {"source": "grid-0"}, "a star")
    processor.allow_other_source = True
    torch.testing.assert_close(model(**processor(regions | {"source": "grid-0"}, "a star")).logits, expected)


@pytest.mark.parametrize("use_tags", [True, False])
def test_vinvl_takes_any_number_of_tags_and_regions(use_tags):
    model, processor = tiny.create("vinvl", "vqa", use_tags=use_tags)
    counts = [(3, ["dog"] * 5), (60, []), (0, ["cat"])]
    inputs = processor([{"features": torch.rand(count, 134), "labels": tags} for count, tags in counts], "a star")
    assert inputs["region_mask"].sum(1).tolist() == [3, 50, 0]
    assert inputs["token_type_ids"].sum(1).tolist() == ([6, 0, 2] if use_tags else [0, 0, 0])
    assert model(**inputs).logits.isfinite().all()
