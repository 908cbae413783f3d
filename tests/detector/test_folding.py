import copy
import gc
import pickle
import weakref

import pytest
import timm
import torch
from torch import nn
from torch.testing import assert_close

from vlp_hf.modeling.speedups.folding import freeze_batch_norm, run_folded


def with_random_statistics(cnn):
    for module in cnn.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.running_mean.normal_(std=0.1)
            module.running_var.uniform_(0.5, 2)
            nn.init.uniform_(module.weight, 0.5, 1)
            nn.init.normal_(module.bias, std=0.1)
    return cnn.eval()


def make_cnn(name="test_resnet"):
    return with_random_statistics(timm.create_model(name, num_classes=0, global_pool=""))


def assert_same(cnn, pixels):
    assert_close(run_folded(cnn, pixels), cnn(pixels), atol=1e-4, rtol=1e-4)


@pytest.fixture
def pixels():
    torch.manual_seed(0)
    return torch.randn(2, 3, 64, 96)


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize(
    "name", ["test_resnet", "resnetv2_18", "test_efficientnet", "tf_mobilenetv3_small_minimal_100", "test_convnext"]
)
@torch.no_grad()
def test_folding_keeps_the_output(name, frozen, pixels):
    cnn = make_cnn(name)
    expected = cnn(pixels)
    assert_close(run_folded(freeze_batch_norm(cnn) if frozen else cnn, pixels), expected, atol=1e-4, rtol=1e-4)


def test_no_batch_norm_of_a_resnet_is_left_to_run(pixels, monkeypatch):
    cnn = make_cnn()
    monkeypatch.setattr(nn.BatchNorm2d, "forward", lambda *_: pytest.fail("a norm was not folded"))
    run_folded(cnn, pixels)


class Forked(nn.Module):
    def __init__(self, branches_on_input):
        super().__init__()
        self.conv, self.norm, self.branches_on_input = nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4), branches_on_input

    def forward(self, x):
        x = self.conv(x)
        return self.norm(x) if self.branches_on_input and x.sum() != 0 else x + self.norm(x)


@pytest.mark.parametrize("branches_on_input", [False, True])
def test_nets_that_cannot_be_folded_stay_correct(branches_on_input, pixels):
    assert_same(with_random_statistics(Forked(branches_on_input)), pixels)


def test_a_convolution_keeps_its_own_bias(pixels):
    assert_same(with_random_statistics(nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4))), pixels)


def test_weights_are_never_stale(pixels):
    cnn = freeze_batch_norm(make_cnn())
    run_folded(cnn, pixels).sum().backward()
    torch.optim.AdamW(cnn.parameters(), lr=0.01, fused=True).step()
    assert_same(cnn, pixels)
    cnn.load_state_dict(make_cnn().state_dict())
    assert_same(cnn, pixels)
    cnn.conv1[0].weight.data.neg_()
    assert_same(cnn, pixels)
    cnn.layer4 = nn.Identity()
    assert_same(cnn.double(), pixels.double())


@pytest.mark.parametrize("frozen", [False, True])
def test_gradients_are_those_of_the_plain_net(frozen, pixels):
    cnn, pixels = (freeze_batch_norm(make_cnn()) if frozen else make_cnn()).double(), pixels.double()
    outputs = cnn(pixels), run_folded(cnn, pixels)
    assert_close(*(torch.autograd.grad(output.mean(), list(cnn.parameters())) for output in outputs))


def test_batch_norm_learns_under_train_unless_frozen(pixels):
    for cnn, learns in [(make_cnn(), True), (freeze_batch_norm(make_cnn()), False)]:
        run_folded(cnn, pixels)
        before = cnn.bn1.running_mean.clone()
        run_folded(cnn.train(), pixels)
        assert torch.equal(cnn.bn1.running_mean, before) != learns


def test_hooks_still_fire(pixels):
    cnn, seen = make_cnn(), []
    run_folded(cnn, pixels)
    cnn.layer1.register_forward_hook(lambda *arguments: seen.append(arguments[-1]))
    run_folded(cnn, pixels)
    assert [type(output) for output in seen] == [torch.Tensor]


def test_the_module_is_left_as_it_was(pixels):
    cnn = make_cnn()
    state, size = copy.deepcopy(cnn.state_dict()), len(pickle.dumps(cnn))
    run_folded(cnn, pixels)
    assert_close(cnn.state_dict(), state, atol=0, rtol=0)
    assert len(pickle.dumps(cnn)) == size
    reference = weakref.ref(cnn)
    del cnn
    gc.collect()
    assert reference() is None
