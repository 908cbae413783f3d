"""Cells mean what was typed."""

import datasets
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from vlp_hf.data import build_answer_vocabulary, load_dataset
from vlp_hf.errors import InputError

TEXTS = st.text("ab é'\"\\,[]{}:.\n1", min_size=1).map(str.strip).filter(bool)
with_files = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def answers_in(write):
    def read(cell, title="answers", **options):
        path = write({"a.png": 1}) / "t.csv"
        pd.DataFrame({"image": ["a.png"], "question": ["q"], title: [cell]}).to_csv(path)
        return load_dataset(path, "vqa", **options)[0]["answers"]

    return read


@with_files
@given(
    st.lists(TEXTS, min_size=1, max_size=12),
    st.sampled_from([list, np.array, lambda texts: np.array([{"answer": text, "id": 1} for text in texts])]),
    st.sampled_from(["answer", "answers"]),
)
def test_a_list_comes_back_however_pandas_wrote_it(answers_in, texts, container, title):
    assert answers_in(container(texts), title) == texts


@pytest.mark.parametrize(
    ("cell", "answers"),
    [
        (np.array([1, -2, 30]), ["1", "-2", "30"]),
        ([np.str_("a"), np.int64(3), None, float("nan")], ["a", "3"]),
        ("[laughs] no [sic]", ["[laughs] no [sic]"]),
        ("a, b", ["a, b"]),
    ],
)
def test_numbers_gaps_and_text_in_brackets(answers_in, cell, answers):
    assert answers_in(cell, "answer") == answers


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("[red, blue]", "a list or one text"),
        (np.arange(2000), "cut short"),
        ("[" * 500 + "'a'" + "]" * 500, "too deeply"),
    ],
    ids=["unquoted", "abridged", "nested"],
)
def test_a_list_that_cannot_be_read_whole_is_refused(answers_in, cell, message):
    with pytest.raises(InputError, match=f"row 2.*{message}"):
        answers_in(cell)


def test_a_separator_parts_the_answers_of_a_cell(answers_in):
    assert answers_in("book, tape ,", answer_separator=",") == ["book", "tape"]
    assert answers_in(["a, b", "c"], answer_separator=",") == ["a, b", "c"]


@pytest.mark.parametrize("titles", ["answer,answer_2", "Answer 1,Answer 2", "answer,answer.1", "answers,answer2"])
def test_numbered_columns_all_count(write, titles):
    folder = write({"a.png": 1, "t.csv": f"image,question,{titles}\na.png,q,red,crimson"})
    assert load_dataset(folder, "vqa")[0]["answers"] == ["red", "crimson"]


def test_two_columns_that_could_hold_a_field_are_refused(write):
    with pytest.raises(InputError, match=r"could be the column 'text' or 'description'.*--columns caption="):
        load_dataset(write({"a.png": 1, "t.csv": "image,text,description\na.png,x,y"}), "captions")


@with_files
@given(st.lists(st.tuples(*[st.text('a "', min_size=1).map(str.strip).filter(bool)] * 2), min_size=1, max_size=5))
def test_stray_quotes_in_a_tsv_file_stay_in_their_cells(write, pairs):
    pairs = [[f"{text}?" if text[0] == text[-1] == '"' else text for text in pair] for pair in pairs]
    lines = ["image\tquestion\tanswer", *("\t".join(["a.png", *pair]) for pair in pairs)]
    rows = load_dataset(write({"a.png": 1, "t.tsv": "\n".join(lines)}), "vqa")
    assert [[row["question"], *row["answers"]] for row in rows] == pairs


def test_nested_class_labels_are_names_in_memory_and_in_parquet(write):
    folder = write({"a.png": 1})
    rows = datasets.Dataset.from_dict({"image": [str(folder / "a.png")], "question": ["q"], "answers": [[1, 0]]})
    rows = rows.cast_column("answers", datasets.List(datasets.ClassLabel(names=["cat", "dog"])))
    rows.to_parquet(folder / "t.parquet")
    assert load_dataset(rows, "vqa")[0]["answers"] == load_dataset(folder, "vqa")[0]["answers"] == ["dog", "cat"]


def test_spellings_are_one_answer_shown_as_most_often_typed(write):
    typed = ["Red", "Red", "red.", "3.0", "3", "café", "cafe\u0301", "a  b", "a b", "3.5", "35", "."]
    folder = write({"a.png": 1, "t.csv": "\n".join(["image,question,answer", *(f"a.png,q,{each}" for each in typed)])})
    assert build_answer_vocabulary(load_dataset(folder, "vqa")) == ["Red", "3", "a b", "café", ".", "3.5", "35"]
    assert set(build_answer_vocabulary(load_dataset(folder, "vqa", exact_answers=True))) == set(typed)


def test_rows_with_empty_cells_are_skipped_when_asked_and_counted(write):
    folder = write({"a.png": 1, "t.csv": "image,question,answer\na.png,q,\na.png,kept,a\n,q,a"})
    with pytest.warns(UserWarning, match=r"Skipped 2 rows with an empty cell.*row 2"):
        assert load_dataset(folder, "vqa", missing_images="skip")["question"] == ["kept"]
