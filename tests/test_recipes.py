import re

import pytest

from dist_reid import UserError, load_config
from dist_reid.config import Config
from dist_reid.recipes import describe_recipes, override, recipe_names, settings_of, to_yaml

PAPER = {
    "model.backbone": "vit_small_patch16_224",
    "model.weights": None,
    "model.input_size": [256, 128],
    "model.mean": "auto",  # 0.5, from the checkpoint
    "model.std": "auto",
    "model.drop_path": 0.3,
    "model.stripes": 0,
    "augmentation.flip": 0.5,
    "augmentation.pad": 10,
    "augmentation.erase": 0.5,
    "calibration.layers": 1,
    "clustering.k1": 30,
    "clustering.k2": 6,
    "clustering.min_samples": 4,
    "clustering.standardize": False,
    "clustering.camera_aware": False,
    "memory.update": "hard",
    "memory.momentum": 0.2,
    "memory.temperature": 0.05,
    "memory.proxy_weight": 0,
    "train.epochs": 50,
    "train.steps_per_epoch": 200,
    "train.batch_size": 256,
    "train.images_per_cluster": 8,
    "train.optimizer": "sgd",
    "train.learning_rate": 3.5e-4,
    "train.weight_decay": 5e-4,
    "train.schedule": "step",
    "train.decay_epochs": 20,
    "train.warmup": 0,
    "train.teacher_momentum": 0,
    "train.supervised": False,
}


@pytest.mark.parametrize(
    ("name", "values"),
    [("market1501", (0.6, 16, 1, 1)), ("msmt17", (0.7, 32, 1, 0)), ("dukemtmc", (0.8, 8, 0.05, 0))],
)
def test_the_papers_recipes_hold_the_papers_values(name, values):
    keys = ("clustering.eps", "calibration.k", "calibration.temperature", "calibration.residual")
    expected = PAPER | dict(zip(keys, values, strict=True))
    settings = settings_of(load_config(name))
    assert {key: settings[key] for key in expected} == expected


def test_the_yardstick_keeps_its_data_and_budget():
    config = load_config("market1501-cpu")
    assert (config.data.train_identities, config.data.test_identities) == ((0, 150), (0, 100))
    assert config.model.backbone == "vit_small_patch16_224.dino"
    assert config.model.input_size == (128, 64)
    assert config.train.epochs * config.train.steps_per_epoch == 400
    assert config.train.batch_size == 64 and not config.train.supervised


@pytest.mark.parametrize("name", recipe_names())
def test_a_printed_recipe_reads_back_the_same(tmp_path, name):
    config = load_config(name, ["data.path=010: #é", r"data.pattern=(?P<camera>\d+)"])
    (tmp_path / "printed.yaml").write_text(to_yaml(config), encoding="utf-8")
    assert load_config(tmp_path / "printed.yaml") == override(config, []) == config
    assert re.search(rf"^{name} +\w", describe_recipes(), re.MULTILINE)


def test_extends_finds_files_beside_the_recipe_and_the_last_word_wins(tmp_path):
    (tmp_path / "base.yaml").write_text("extends: demo\nseed: 1\ntrain: {epochs: 3, warmup: 0.5}")
    (tmp_path / "mine.yaml").write_text("extends: base.yaml\nseed: 2\ntrain.epochs: 4\nmemory:\n")
    config = load_config(tmp_path / "mine.yaml", ["seed=3", "seed=4"])
    assert (config.name, config.seed) == ("mine", 4)
    assert (config.train.epochs, config.train.warmup) == (4, 0.5)
    assert config.model == load_config("demo").model


@pytest.mark.parametrize("empty", [["model.options="], ["model.options={}"], {"model.options": {}}])
def test_empty_options_drop_the_inherited_ones(empty):
    assert load_config("demo").model.options
    assert load_config("demo", empty).model.options == {}


def test_values_are_read_as_their_settings_type(tmp_path):
    values = {"seed": "010", "name": "no", "data.path": "1e3", "train.learning_rate": "5e-4"}
    values |= {"model.input_size": "64x32", "data.use_cameras": "no", "model.weights": "null"}
    (tmp_path / "raw.yaml").write_text("".join(f"{k}: {v}\n" for k, v in values.items()))
    typed = load_config("demo", [f"{key}={value}" for key, value in values.items()])
    for config in typed, load_config(tmp_path / "raw.yaml"):
        settings = settings_of(config)
        assert [settings[key] for key in values] == [10, "no", "1e3", 5e-4, [64, 32], False, None]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_and_windows_line_ends_are_read(tmp_path, encoding):
    (tmp_path / "saved.yaml").write_bytes("seed: 7\r\nname: café\r\n".encode(encoding))
    assert load_config(tmp_path / "saved.yaml") == Config(seed=7, name="café")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("train.epoch=3", "Did you mean train.epochs?"),
        ("clusterng.eps=0.5", "Did you mean clustering.eps?"),
        ("eps=0.5", "Did you mean clustering.eps?"),
        ("train=3", "train is a group"),
        ("train.epochs", "KEY=VALUE"),
        ("train.epochs=-1", "train.epochs cannot be '-1'"),
        ("train.epochs=", "train.epochs cannot be ''"),
        ("clustering.eps=1", "less than 1, or 'auto'"),
        ("calibration.k=129", "128"),
        ("train.learning_rate=nan", "finite"),
        ("train.optimizer=adam", "'sgd' or 'adamw'"),
        ("model.input_size=256", "model.input_size cannot be '256'"),
        ("model.options.depth=0", "model.options.depth cannot be '0'"),
    ],
)
def test_a_bad_setting_is_explained_in_a_line(setting, message):
    with pytest.raises(UserError, match=re.escape(message)) as caught:
        load_config("demo", [setting])
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"extends: bad.yaml", "extends itself"),
        (b"extends: demoo", "Did you mean demo?"),
        (b"train: {epochs: 1}\ntrain: {warmup: 0}", "`train` appears twice"),
        (b"train: {epocs: 1}", "Did you mean train.epochs?"),
        (b"- seed", "key: value"),
        (b"seed: [1", "Cannot read"),
        (b"name: caf\xe9", "Cannot read"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_bytes(text)
    with pytest.raises(UserError, match=re.escape(message)):
        load_config(tmp_path / "bad.yaml")
