import json
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import fedbench

# What the authors' model (UCSC-VLAA/FedConv) gives for the weights and input made below.
AUTHORS = json.loads(Path(__file__).with_name("fedconv_figures.json").read_text())
FAMILIES = ["resnet", "vit", "swin", "convnext", "fedconv", "caformer", "nf-resnet"]


def parameters(model):
    return sum(parameter.numel() for parameter in model.parameters())


def multiply_accumulates(model):
    # The counter misses fused attention, so attention is made to run as plain products.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model.eval()(torch.zeros(1, 3, model.image_size, model.image_size))
    return counter.get_total_flops() // 2


@pytest.mark.parametrize("block", AUTHORS)
@pytest.mark.slow
def test_fedconv_is_the_authors_model(block):
    model = fedbench.create_model("fedconv", num_classes=10, block=block).eval()
    state = {}
    for name, tensor in model.state_dict().items():
        values = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(tensor.shape)
        scale = tensor[0].numel() ** -0.5 if tensor.ndim > 1 else 0.5
        state[name] = torch.from_numpy(values * scale)
    model.load_state_dict(state)
    images = torch.from_numpy(np.random.RandomState(0).standard_normal((2, 3, 64, 64))).float()

    assert parameters(model) == AUTHORS[block]["parameters"]
    torch.testing.assert_close(
        model(images), torch.tensor(AUTHORS[block]["logits"]), rtol=0, atol=2e-6
    )
    imagenet = fedbench.create_model("fedconv", num_classes=1000, block=block)
    assert parameters(imagenet) == AUTHORS[block]["parameters_1000"]
    assert multiply_accumulates(imagenet) == AUTHORS[block]["macs_1000"]


@pytest.mark.parametrize(
    ("name", "count", "billions", "tag"),
    [
        ("resnet", 23_528_522, 4.09, "a1_in1k"),
        ("vit", 21_669_514, 4.60, "augreg_in1k"),
        ("swin", 27_527_044, 4.49, "ms_in1k"),
        ("convnext", 27_827_818, 4.45, "fb_in1k"),
        ("caformer", 24_313_146, 4.10, "sail_in1k"),
        ("nf-resnet", 23_528_522, 4.09, "ra2_in1k"),
    ],
)
def test_baselines_are_the_papers_with_imagenet_1k_weights(name, count, billions, tag):
    model = fedbench.create_model(name, num_classes=10)
    assert parameters(model) == count
    assert round(multiply_accumulates(model) / 1e9, 2) == billions
    assert model.pretrained_cfg["tag"] == tag


@pytest.mark.parametrize("size", ["small", "nano"])
@pytest.mark.slow
def test_compute_agrees_across_families(size):
    models = [fedbench.create_model(name, 10, size=size) for name in FAMILIES]
    models += [fedbench.create_model("fedconv", 10, size=size, block=block) for block in AUTHORS]
    costs = list(map(multiply_accumulates, models))
    assert {model.image_size for model in models} == {32}
    assert max(costs) < 1.15 * min(costs)


@pytest.mark.parametrize("size", ["small", "nano"])
@pytest.mark.parametrize("name", FAMILIES)
def test_every_counted_parameter_takes_part_and_only_drop_path_is_random(name, size):
    images = torch.randn(16, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    model = fedbench.create_model(name, 7, size=size)
    logits = model(images)
    logits.square().sum().backward()
    assert logits.shape == (16, 7)
    assert all(parameter.grad is not None for parameter in model.parameters())
    assert torch.equal(logits, model(images))

    torch.manual_seed(0)
    dropping = fedbench.create_model(name, 7, size=size, drop_path=0.5)
    for parameter in dropping.parameters():  # ResNet's branches start at zero
        parameter.data += 0.01
    assert not torch.equal(dropping(images), dropping(images))


def test_fedconv_starts_as_the_paper_says():
    model = fedbench.create_model("fedconv", 10, drop_path=0.18)
    blocks = [module for module in model.modules() if hasattr(module, "gamma")]
    convolutions = [module for module in model.modules() if isinstance(module, nn.Conv2d)]
    assert [block.drop_path.drop_prob for block in blocks] == pytest.approx(np.arange(19) / 100)
    assert all((block.gamma == 1e-6).all() for block in blocks)
    assert all(0.018 < each.weight.std() < 0.022 and not each.bias.any() for each in convolutions)


@pytest.mark.parametrize(
    ("model", "size"), [("resnet10t", 32), ("Test_ViT", 64), ("test_vit", None)]
)
@pytest.mark.slow
def test_any_timm_model_trains(sweep, model, size):
    results = sweep(
        architectures=[{"name": "timm", "model": model}], train={"rounds": 1, "image_size": size}
    )
    run = results.runs.iloc[0]
    assert run.status == "done"
    assert results.settings(run.run_id)["train"]["image_size"] == (size or 160)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("fedconf", {}, "did you mean 'fedconv'"),
        ("fedconv", {"block": "invertupp"}, "block: .*did you mean 'invertup'"),
        ("fedconv", {"kernel_size": 4}, "kernel_size: should be odd"),
        ("timm", {}, "model: is missing"),
        ("timm", {"model": "resnett18"}, "did you mean 'resnet18'"),
        ("timm", {"model": "resnet18.a1_in1"}, "did you mean 'resnet18.a1_in1k'"),
        ("timm", {"model": "convnext_atto", "image_size": 8}, "cannot take an image_size of 8"),
        ("vit", {"image_size": 30}, "multiple of 16"),
        ("swin", {"size": "nano", "image_size": 28}, "multiple of 16"),
        ("convnext", {"image_size": 8}, "32 or more"),
    ],
)
def test_wrong_options_are_refused(name, options, message):
    with pytest.raises(fedbench.InputError, match=message):
        fedbench.create_model(name, 10, **options)
