"""A dual encoder as a model in its own right, and two-stage scores against a plain ranking."""

import json

import aligned
import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st

import vlp_hf
from vlp_hf.evaluation.rankings import GradedShortlists
from vlp_hf.modeling.contrastive import Calibration
from vlp_hf.training import evaluate
from vlp_hf_cli import main


@pytest.fixture
def table(tmp_path):
    (tmp_path / "photos").mkdir()
    for place, image in enumerate(tiny.images()):
        image.save(tmp_path / "photos" / f"{place}.png")
    rows = (f"photos/{place}.png,{text}" for place, text in enumerate(tiny.TEXTS))
    (tmp_path / "captions.csv").write_text("\n".join(["image,caption", *rows]))
    return tmp_path / "captions.csv"


@pytest.mark.parametrize("name", ["siglip", "clip"])
def test_search_and_matching_give_the_encoders_own_scores(name, table, capsys):
    expected = aligned.logits_of(name, tiny.TEXTS[:1], tiny.images())[0]
    index = ["--index", str(table.parent / "index"), "--json"]
    assert main(["search", aligned.folder(name), str(table.parent / "photos"), tiny.TEXTS[0], *index]) == 0
    (query,) = json.loads(capsys.readouterr().out)
    assert [each["score"] for each in query["images"]] == pytest.approx(sorted(expected.tolist())[::-1], abs=0.05)

    match = vlp_hf.pipeline(model=aligned.folder(name))
    cosines = (expected / match.model.logit_scale.exp()).clamp(min=0)
    scores = [each["score"] for each in match(tiny.images(), tiny.TEXTS[0])]
    assert scores == pytest.approx((expected.sigmoid() if name == "siglip" else cosines).tolist(), abs=0.01)


def test_evaluate_and_compare_agree_with_a_model_that_starts_from_it(table, tmp_path):
    siglip, logits = aligned.folder("siglip"), aligned.logits_of("siglip", tiny.TEXTS, tiny.images())
    expected = vlp_hf.metrics.load("retrieval_recall").compute(predictions=logits, references=range(4))
    assert expected.items() <= evaluate(siglip, table, "retrieval").items()

    vlp_hf.pipeline(model=aligned.create("pixel_bert", "retrieval")[0]).save_pretrained(tmp_path / "started")
    entries = vlp_hf.comparison.compare_models([siglip, str(tmp_path / "started")], table, tmp_path, shortlist=2)[
        "entries"
    ]
    for entry in entries.values():
        assert expected.items() <= entry["scores"]["retrieval"][0].items()
        assert entry["costs"]["visual_ms"] > 0


def test_what_a_dual_encoder_cannot_do_is_refused(table):
    siglip = aligned.folder("siglip")
    with pytest.raises(vlp_hf.InputError, match="serves retrieval and matching"):
        vlp_hf.pipeline("visual-question-answering", siglip)
    with pytest.raises(vlp_hf.InputError, match="rerank_weight has no effect"):
        vlp_hf.pipeline("image-text-retrieval", siglip)("a star", tiny.images(), rerank_weight=0.5)
    with pytest.raises(vlp_hf.InputError, match="shortlist has no effect"):
        evaluate(siglip, table, shortlist=2)


def test_a_model_without_embeddings_searches_past_an_unreadable_file(table):
    (table.parent / "photos" / "broken.jpg").write_bytes(b"not a picture")
    search = vlp_hf.pipeline("image-text-retrieval", *tiny.create("vilt", "retrieval"))
    with pytest.warns(UserWarning, match="broken.jpg"):
        found = search("a star", table.parent / "photos", top_k=3)
    assert [each["score"] for each in found] == [each["score"] for each in search("a star", tiny.images(), top_k=3)]


@given(st.integers(0, 10**6), st.integers(1, 9), st.sampled_from([0.0, 0.3, 1.0]))
def test_shortlists_rank_as_a_whole_matrix_would(seed, size, weight):
    generator = torch.Generator().manual_seed(seed)
    queries, items = torch.randn(3, 4, generator=generator), torch.randn(8, 4, generator=generator)
    fused, owners = torch.randn(3, 8, generator=generator), torch.arange(8) % 3
    lists = GradedShortlists.of(queries, torch.arange(3), items, owners, size, Calibration(1.0))
    lists.shortlists.fused = fused.gather(1, lists.shortlists.candidates)
    for query, (cosines, scores) in enumerate(zip(queries @ items.T, fused, strict=True)):
        order = cosines.argsort(descending=True).tolist()
        order[:size] = sorted(order[:size], key=lambda item: -torch.lerp(cosines[item], scores[item], weight))
        assert lists.num_wrong_ahead(weight)[query] == owners[order].tolist().index(query)
