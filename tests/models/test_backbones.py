import pytest
import timm
import torch
from support.tiny_models import RESNET, VIT, tiny_network
from torch.nn import functional as F

from dist_reid.errors import UserError

IMAGES = torch.randn(3, 3, 64, 32, generator=torch.Generator().manual_seed(0))
# Plain; with layer scale and no position for the class token; with a norm before the blocks.
VITS = ["vit_tiny_patch16_224", "deit3_small_patch16_224", "vit_base_patch16_clip_224"]


def perturbed(backbone):
    """Fresh norms, biases and layer scales would hide their own omission."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for weight in backbone.parameters():
            weight += 0.05 * torch.randn(weight.shape, generator=generator)
    return backbone


@pytest.mark.parametrize("name", VITS)
def test_vit_matches_timm_forwards_and_backwards(name):
    vit = perturbed(tiny_network(backbone=name).backbone)
    ours, theirs = vit(IMAGES, None)[:, 0], vit.model.forward_features(IMAGES)[:, 0]
    torch.testing.assert_close(ours, theirs)
    weights = [weight for name, weight in vit.named_parameters() if "head" not in name]
    gradients = (torch.autograd.grad(result.sin().mean(), weights) for result in (ours, theirs))
    torch.testing.assert_close(*gradients)


def test_vit_stripes_are_means_of_patch_rows():
    vit = perturbed(tiny_network(stripes=2).backbone)
    tokens = vit.model.forward_features(IMAGES)  # the class token, then 4 x 2 patches
    expected = [tokens[:, 0], tokens[:, 1:5].mean(dim=1), tokens[:, 5:].mean(dim=1)]
    torch.testing.assert_close(vit(IMAGES, None), torch.stack(expected, dim=1))


def test_the_shortcut_adds_the_tokens_after_a_third_of_the_blocks():
    options = VIT["options"] | {"depth": 6}
    vit = perturbed(tiny_network(options=options, shortcut=True).backbone)
    model, early = vit.model, []
    model.blocks[1].register_forward_hook(lambda _, __, tokens: early.append(tokens))
    expected = model.forward_features(IMAGES) + model.norm(early[0])
    torch.testing.assert_close(vit(IMAGES, None), expected[:, :1])


def test_a_mirrored_network_averages_both_views_but_trains_on_one():
    plain, mirrored, pixels = tiny_network(), tiny_network(mirror=True), 255 * IMAGES.sigmoid()
    views = [plain.backbone(plain.normalize(view), None)[:, 0] for view in (pixels, pixels.flip(3))]
    torch.testing.assert_close(mirrored(pixels), F.normalize(plain.neck(sum(views) / 2)))
    torch.testing.assert_close(mirrored.train()(pixels), plain.train()(pixels))


def test_the_mirror_image_moves_up_and_right_and_its_edges_repeat():
    plain, pixels = tiny_network(), 255 * IMAGES.sigmoid()
    moved = F.pad(pixels.flip(3), (4, -4, -6, 6), mode="replicate")
    views = [plain.backbone(plain.normalize(view), None)[:, 0] for view in (pixels, moved)]
    shifted = tiny_network(mirror=True, mirror_shift=(6, 4))
    torch.testing.assert_close(shifted(pixels), F.normalize(plain.neck(sum(views) / 2)))


def test_stochastic_depth_scales_the_branches_that_timm_drops():
    vit = perturbed(tiny_network().backbone)
    keep = torch.tensor([[[0, 2, 2], [2, 0, 2]], [[2, 2, 0], [0, 2, 2]]]).float()
    ours = vit(IMAGES, keep)[:, 0]
    for block, scales in zip(vit.model.blocks, keep, strict=True):
        for drop, scale in zip((block.drop_path1, block.drop_path2), scales, strict=True):
            drop.register_forward_hook(lambda _, __, out, scale=scale: out * scale[:, None, None])
    torch.testing.assert_close(ours, vit.model.forward_features(IMAGES)[:, 0])


def test_resnet_is_timms_with_last_stride_one_and_generalised_mean():
    resnet = tiny_network(**RESNET, stripes=3).backbone
    plain = timm.create_model("resnet18", num_classes=0).eval()
    plain.load_state_dict(resnet.model.state_dict())
    plain.layer4[0].conv1.stride = plain.layer4[0].downsample[0].stride = (1, 1)
    cubes = plain.forward_features(IMAGES).clamp(min=1e-6) ** 3
    assert cubes.shape[2:] == (4, 2)
    pooled = torch.cat([F.adaptive_avg_pool2d(cubes, (bands, 1)) for bands in (1, 3)], dim=2)
    torch.testing.assert_close(resnet(IMAGES, None), pooled[..., 0].mT ** (1 / 3))


def test_network_normalises_pixels_and_embeddings():
    network, pixels = tiny_network(), 255 * IMAGES.sigmoid()
    mean, std = torch.tensor([VIT["mean"], VIT["std"]])[:, :, None, None]
    features = network.backbone.model((pixels / 255 - mean) / std)
    torch.testing.assert_close(network(pixels), F.normalize(network.neck(features)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"backbone": "vit_imaginary"}, "timm has no model"),
        ({"backbone": "hf-hub:stranger/model"}, "timm has no model"),
        ({"backbone": "mobilenetv2_050"}, "Cannot load mobilenetv2_050"),
        ({"options": {"checkpoint_path": "weights.pth"}}, "Cannot load"),
        ({"options": {"deepness": 2}}, "model.options"),
        ({"input_size": (8, 8)}, "smaller than a patch"),
    ],
)
def test_unusable_backbones_are_named(changes, message):
    with pytest.raises(UserError, match=message):
        tiny_network(**changes)
