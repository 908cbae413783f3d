"""Files in the format from before torch 1.6, as the released VinVL weights are."""

import argparse
from pathlib import Path

import pytest
import torch

from vlp_hf import InputError
from vlp_hf.checkpoints.pickles import read_torch_file


def saved(contents, folder):
    torch.save(contents, folder / "old.pth", _use_new_zipfile_serialization=False)
    return folder / "old.pth"


def test_tensors_of_every_kind_and_plain_data_come_back(tmp_path):
    whole = torch.arange(12.0).view(3, 4)
    tensors = {"whole": whole, "view": whole.T[1:], "empty": torch.zeros(0, 3), "scalar": torch.tensor(7)}
    tensors |= {str(dtype): whole.to(dtype) for dtype in (torch.bfloat16, torch.float16, torch.bool, torch.int32)}
    tensors |= torch.nn.BatchNorm2d(2).state_dict(keep_vars=True)
    arguments = argparse.Namespace(device=torch.device("cuda", 1), name="é", steps={1, 2})
    found = read_torch_file(saved({"model": tensors, "arguments": arguments}, tmp_path))
    torch.testing.assert_close(found["model"], tensors, atol=0, rtol=0)
    assert found["arguments"] == arguments


def test_a_file_that_would_run_code_is_refused_before_it_does(tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    with pytest.raises(InputError, match="could run code"):
        read_torch_file(saved({"model": Touches()}, tmp_path))
    assert not (tmp_path / "touched").exists()


def test_a_file_that_is_cut_anywhere_is_refused(tmp_path):
    path = saved({"weight": torch.ones(20)}, tmp_path)
    content = path.read_bytes()
    for length in range(0, len(content), 7):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match="cut short"):
            read_torch_file(path)
