"""A small member of each family of backbones, as settings."""

FAMILIES = {
    "convnext": ("test_convnext", {}),
    "swin": ("swin_tiny_patch4_window7_224", {"embed_dim": 24}),
    "eva": ("eva02_tiny_patch14_224", {"embed_dim": 48, "depth": 2}),
    "mobilenet": ("mobilenetv3_small_050", {}),
    "efficientnet": ("test_efficientnet", {}),
    "clip": ("vit_base_patch16_clip_quickgelu_224", {"embed_dim": 48, "depth": 2}),
}


def family_settings(family):
    backbone, options = FAMILIES[family]
    size = "56x28" if family == "eva" else "64x32"
    chosen = [f"model.backbone={backbone}", f"model.input_size={size}", "model.stripes=2"]
    return [*chosen, "model.options=", *(f"model.options.{k}={v}" for k, v in options.items())]
