"""`predict_table` reads a table's images as `load_dataset` does."""

from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from vlp_hf.errors import InputError
from vlp_hf.prediction_tables import predict_table


class CountImages:
    task, fields = "visual-reasoning", ("images", "statement")
    model = SimpleNamespace(config=SimpleNamespace(num_images=2))

    def __call__(self, items):
        return [len(item["images"]) for item in items]


@pytest.mark.parametrize("cell", ['"[""a.png"", ""x/b.png""]"', "\"['a.png', 'x\\\\b.png']\""])
def test_a_list_may_be_as_json_or_as_pandas_on_windows_writes_it(write, cell):
    folder = write({"a.png": 1, "x/b.png": 2, "t.csv": f"images,statement\n{cell},s"})
    assert predict_table(CountImages(), folder / "t.csv")[0]["predictions"] == 2


def test_a_row_with_too_few_images_is_named(write):
    folder = write({"a.png": 1, "t.csv": "images,statement\na.png,s"})
    with pytest.raises(InputError, match="row 2: the statement needs 2 images"):
        predict_table(CountImages(), folder / "t.csv")


def test_embedded_pairs_are_not_copied_to_the_output(tmp_path, png):
    record = {"images": [{"bytes": png(1), "path": None}] * 2, "statement": "s", "tags": ["kept"]}
    pq.write_table(pa.Table.from_pylist([record]), tmp_path / "t.parquet")
    rows = predict_table(CountImages(), tmp_path / "t.parquet")
    assert rows == [{"statement": "s", "tags": ["kept"], "predictions": 2}]
