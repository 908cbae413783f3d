"""Two-stage search, and the index that keeps up with a folder."""

import json

import pytest
import tiny
import torch
import transformers
from safetensors.torch import load_file, save_file

import vlp_hf
from vlp_hf.search.scoring import score_all_pairs
from vlp_hf_cli import main

every_approach = pytest.mark.parametrize("approach", tiny.APPROACHES)


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos" / "more").mkdir(parents=True)
    for image, name in zip(tiny.images(), ("a.png", "B.PNG", "more/c.png", "d é.png"), strict=True):
        image.save(tmp_path / "photos" / name)
    (tmp_path / "photos" / "notes.txt").write_text("not a photo")
    return tmp_path / "photos"


def searcher(approach="vilt", contrastive_weight=1.0, **options):
    return vlp_hf.pipeline(
        "image-text-retrieval", *tiny.create(approach, "retrieval", contrastive_weight=contrastive_weight), **options
    )


def count_embedded(pipe):
    counts = []
    pipe.model.contrastive_head.image_projection.register_forward_hook(lambda _, __, output: counts.append(len(output)))
    return counts


@every_approach
def test_all_pairs_equal_the_model_and_embed_each_image_once(approach):
    model, processor = tiny.create(approach, "retrieval")
    expected = torch.stack(
        [model.match_scores(model(**processor(image, tiny.TEXTS)).logits) for image in tiny.images()], 1
    )
    calls = []
    model.model.visual_embedder.register_forward_hook(lambda *_: calls.append(1))
    torch.testing.assert_close(score_all_pairs(model, processor, tiny.images(), tiny.TEXTS, batch_size=3), expected)
    assert len(calls) == 4


@every_approach
def test_a_full_shortlist_ranked_by_fusion_is_the_exhaustive_search(approach, photos, tmp_path):
    pipe = searcher(approach)
    two_stage = pipe(tiny.TEXTS, photos, top_k=4, rerank_weight=1, index=tmp_path / "index")
    pipe.embedder = None
    for found, expected in zip(two_stage, pipe(tiny.TEXTS, photos, top_k=4), strict=True):
        assert found == [{"image": each["image"], "score": pytest.approx(each["score"], abs=1e-5)} for each in expected]


def test_only_the_shortlist_is_reranked_by_the_mix():
    pipe, images = searcher(), tiny.images()
    cosines = (pipe.embedder.embed_texts(["a star"]) @ pipe.embedder.embed_images(images).T)[0]
    mixed = 0.75 * cosines / 0.07 + 0.25 * score_all_pairs(pipe.model, pipe.processor, images, ["a star"])[0]
    found = pipe("a star", images, top_k=2, shortlist=2, rerank_weight=0.25)
    assert [each["score"] for each in found] == pytest.approx(
        sorted(mixed[cosines.topk(2).indices].tolist())[::-1], abs=1e-4
    )


def test_the_index_follows_added_changed_and_removed_files(photos, tmp_path):
    pipe = searcher()
    counts = count_embedded(pipe)

    def embedded():
        counts.clear()
        found = pipe("a star", photos, top_k=9, index=tmp_path / "index")
        count = sum(counts)
        fresh = pipe("a star", sorted(each["image"] for each in found), top_k=9)
        assert found == [{"image": each["image"], "score": pytest.approx(each["score"], abs=1e-4)} for each in fresh]
        return count, len(found)

    assert (embedded(), embedded()) == ((4, 4), (0, 4))
    tiny.images()[0].rotate(90).save(photos / "new.png")
    assert embedded() == (1, 5)
    tiny.images()[0].rotate(180).save(photos / "a.png")
    assert embedded() == (1, 5)
    (photos / "B.PNG").unlink()
    assert embedded() == (0, 4)
    pipe.model.contrastive_head.image_projection.bias.data += 1
    assert embedded() == (4, 4)
    pipe.processor.configure(size=32)
    assert embedded() == (4, 4)


def test_an_unreadable_photo_is_named_and_left_out(photos, tmp_path):
    (photos / "broken.jpg").write_bytes(b"broken")
    with pytest.warns(UserWarning, match="broken.jpg"):
        assert len(searcher()("a star", photos, top_k=9, index=tmp_path / "index")) == 4


def test_another_file_or_a_newer_index_is_never_overwritten(photos, tmp_path):
    pipe, file = searcher(), tmp_path / "index"
    pipe("a star", photos, index=file)
    save_file(load_file(file), tmp_path / "newer", {"format": "vlp_hf.image_index", "format_version": "2"})
    for path, cause in ((tmp_path / "newer", "Upgrade"), (photos / "notes.txt", "not an image index")):
        before = path.read_bytes()
        with pytest.raises(vlp_hf.InputError, match=cause):
            pipe("a star", photos, index=path)
        assert path.read_bytes() == before


def test_a_clip_model_makes_the_shortlist_for_a_model_without_embeddings(tmp_path):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    tokenizer = tiny.word_tokenizer(tiny.TEXTS)
    text = sizes | {"vocab_size": len(tokenizer), "bos_token_id": 2, "eos_token_id": 3, "pad_token_id": 0}
    clip = transformers.CLIPModel(
        transformers.CLIPConfig(text_config=text, vision_config=sizes | {"patch_size": 112})
    ).eval()
    processor = transformers.CLIPProcessor(transformers.CLIPImageProcessor(), tokenizer)
    clip.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    expected = clip(
        **processor(text=["a star"], images=tiny.images(), return_tensors="pt", return_token_type_ids=False)
    ).logits_per_text[0]
    found = searcher(contrastive_weight=0.0, retriever=tmp_path)(
        "a star", tiny.images(), top_k=2, shortlist=2, rerank_weight=0
    )
    assert [each["score"] for each in found] == pytest.approx(expected.topk(2).values.tolist(), abs=1e-4)


def test_command(photos, tmp_path, capsys):
    pipe = searcher()
    pipe.save_pretrained(tmp_path / "model")
    assert (
        main(["search", str(tmp_path / "model"), str(photos), "a star", "--index", str(tmp_path / "index"), "--json"])
        == 0
    )
    (query,) = json.loads(capsys.readouterr().out)
    assert [each["image"] for each in query["images"]] == [
        each["image"] for each in pipe("a star", photos, index=tmp_path / "other")
    ]


def test_an_open_index_answers_as_its_folder_did_without_listing_it(tmp_path):
    for place, image in enumerate(tiny.images()):
        image.save(tmp_path / f"{place}.png")
    model, _ = tiny.create("vilt", "retrieval", contrastive_weight=1.0)
    search = vlp_hf.pipeline("image-text-retrieval", model)
    index, expected = search.open_index(tmp_path, tmp_path / "index"), search("a star", tmp_path)
    tiny.images()[0].save(tmp_path / "new.png")
    assert search("a star", index) == expected
    with pytest.raises(vlp_hf.InputError, match="another pipeline"):
        vlp_hf.pipeline("image-text-retrieval", model)("a star", index)
