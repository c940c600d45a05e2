"""The manual against the product. Run as a script, it rewrites the table of settings."""

import inspect
import re
import runpy
import shlex
import shutil
from argparse import ArgumentParser
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import typer
from markdown_it import MarkdownIt
from PIL import Image
from support.runs import demo_rows
from support.tiny import TINY
from support.tiny_models import tiny_model_file

import dist_reid
from dist_reid import api, cli, load_config
from dist_reid.config import Config
from dist_reid.data.demo import demo_manifest
from dist_reid.recipes import override, settings_of
from dist_reid.training.resuming import FREE_SETTINGS

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
SETTINGS_PAGE = ROOT / "docs" / "settings.md"
TABLE_MARK = "from dist_reid/config.py. -->\n"
ONLY_PARSED = {"accuracy.md", "cluster.md", "kernel.md", "performance.md", "video.md"}
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}

RELEASED = sorted(ROOT.glob("tests/released/*/manual/*.md"))

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
each_page_ever = pytest.mark.parametrize(
    "page", PAGES + RELEASED, ids=lambda page: str(page.relative_to(ROOT))
)


def tokens(page, *types):
    blocks = MarkdownIt().enable("table").parse(page.read_text())
    return [t for block in blocks for t in [block, *(block.children or [])] if t.type in types]


def commands(text):
    """Each command's words, without the variables set before it."""
    for line in re.split(r"\n|&&", text.replace("\\\n", " ")):
        words = shlex.split(line, comments=True)
        while words and re.match(r"[A-Z_]+=", words[0]):
            del words[0]
        if words:
            yield words


def is_shell(block):
    return block.info in ("sh", "bash", "")


def settings_table():
    schema = Config.model_json_schema()
    groups = {"General": {}}
    for name, field in schema["properties"].items():
        if "$ref" in field:
            fields = schema["$defs"][field["$ref"].rpartition("/")[2]]["properties"]
            groups[name.capitalize()] = {f"{name}.{key}": value for key, value in fields.items()}
        else:
            groups["General"][name] = field
    lines = []
    for title, fields in groups.items():
        lines += ["", f"### {title}", "", "| Key | Base | Takes | Meaning | On resuming |"]
        lines += ["|---|---|---|---|---|"]
        for key, field in fields.items():
            base = "none" if field.get("default") is None else f"`{field['default']}`".lower()
            free = "free" if key.startswith(FREE_SETTINGS) else ""
            meaning = " ".join(field["description"].split())
            lines.append(f"| `{key}` | {base} | {allowed(field)} | {meaning} | {free} |")
    return "\n".join(lines) + "\n"


def allowed(field):
    if "anyOf" in field:
        return ", or ".join(allowed(form) for form in field["anyOf"] if form["type"] != "null")
    if "enum" in field or "const" in field:
        return ", ".join(f"`{value}`" for value in field.get("enum") or [field["const"]])
    if "prefixItems" in field:
        return f"{len(field['prefixItems'])} x {allowed(field['prefixItems'][0])}"
    bounds = [f"{sign} {field[key]:,}" for key, sign in BOUNDS.items() if key in field]
    kind = {"string": "text", "object": "mapping"}.get(field["type"], field["type"])
    return f"{kind} {', '.join(bounds)}".strip()


def current_settings_page():
    return SETTINGS_PAGE.read_text().partition(TABLE_MARK)[0] + TABLE_MARK + settings_table()


def test_the_table_of_settings_is_the_schemas():
    text = SETTINGS_PAGE.read_text()
    assert text == current_settings_page(), "Run `python tests/test_docs.py`."
    assert all(f"| `{key}` |" in text for key in settings_of(Config()))


def test_the_readme_links_every_page_and_tests_as_ci_does():
    readme, ci = (ROOT / "README.md").read_text(), (ROOT / ".ci" / "run").read_text()
    assert all(f"(docs/{page.name})" in readme for page in ROOT.glob("docs/*.md"))
    assert f'-e ".[dev]" && {ci.splitlines()[-1]}\n' in readme and '-e ".[dev]"' in ci


@each_page
def test_links_lead_somewhere(page):
    targets = [t.attrGet("href") or t.attrGet("src") for t in tokens(page, "link_open", "image")]
    broken = []
    for target in (target for target in targets if "://" not in target):
        name, _, anchor = target.partition("#")
        file = page.parent / name if name else page
        if not file.exists() or (anchor and anchor not in anchors(file)):
            broken.append(target)
    assert not broken


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@each_page
def test_the_settings_files_and_signatures_named_exist(page):
    known = {
        *settings_of(Config()),
        "model.options",
        "model.safetensors",
        "model.onnx",
    }
    for span in (token.content for token in tokens(page, "code_inline")):
        named = re.fullmatch(r"(\w+)\.\w+(=.*)?", span)
        if named and (named[2] or named[1] in Config.model_fields):
            assert span.partition("=")[0] in known or named[1] == "losses"
        if (name := span.partition("(")[0]) in dist_reid.__all__ and "*" in span:
            assert span == name + bare_signature(getattr(dist_reid, name))
    for code in tokens(page, "code_inline", "code_block", "fence"):
        folders = "dist_reid|tests|benchmarks|cluster|configs|kernels"
        for path in re.findall(rf"(?<![\w/.-])(?:{folders})/[\w/.*-]+", code.content):
            assert any(ROOT.glob(path)), path


def bare_signature(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([one.replace(annotation=one.empty) for one in parameters]))


@each_page_ever
def test_commands_parse(page, monkeypatch):
    texts = [block.content for block in tokens(page, "fence", "code_block") if is_shell(block)]
    spans = [span.content for span in tokens(page, "code_inline")]
    texts += [span for span in spans if re.search(r"ARGS$|^python -m benchmarks", span)]
    for words in (words for text in texts for words in commands(text)):
        launched = [re.search(r"dist_reid[./]train|\.sbatch$", word) is not None for word in words]
        if words[0] == "dist-reid":
            parse_ours(words[1], words[2:])
        elif any(launched):
            parse_ours("train", words[launched.index(True) + 1 :])
        elif words[:2] == ["python", "-m"] and words[2].startswith("benchmarks"):
            parse_benchmark(words[2], words[3:], monkeypatch)


def parse_ours(name, arguments):
    command = typer.main.get_command(cli.app).commands[name]
    given = command.make_context(name, [word for word in arguments if word != "ARGS"]).params
    recipe = given.get("recipe") or "default"
    load_config("default" if recipe.endswith(".yaml") else recipe, given.get("settings") or [])


def parse_benchmark(module, arguments, monkeypatch):
    class Parsed(Exception):
        pass

    def parse_and_stop(parser):
        assert parser.parse_known_args(arguments)[1] == []
        raise Parsed

    with monkeypatch.context() as patch, pytest.raises(Parsed):
        patch.syspath_prepend(ROOT)
        patch.setattr(ArgumentParser, "parse_args", parse_and_stop)
        runpy.run_module(module, run_name="__main__")


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """What the pages assume that a reader has, made of demo images. Every run is cut short."""
    folder, fit = tmp_path_factory.mktemp("docs"), api.fit
    for number, row in enumerate(demo_rows(train=180, query=8, gallery=16)):
        for name in file_names(number, row):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            # Encoded again, or they would be copies of what the demo trained on.
            Image.open(demo_manifest().parent / row["path"]).save(folder / name)
    tiny_model_file(folder / "luperson.pth")
    (folder / "answers.csv").write_text("a,b,same\nunknown/0.jpg,unknown/2.jpg,yes\n")

    def fit_briefly(config, *arguments, **options):
        demo = load_config("demo")
        changes = [setting for setting in TINY if not setting.startswith("data.")]
        changes += ["train.epochs=1", "clustering.k2=4", "calibration.k=4"]
        if config.model.weights == "pretrained":
            config = config.model_copy(update={"model": demo.model})
        return fit(override(config, changes), *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(api, "fit", fit_briefly)
        with chdir(folder):
            run_command(["train"])
        shutil.copytree(folder / "runs" / "demo", folder / "runs" / "market")
        yield folder


def file_names(number, row):
    identity, camera = int(row["identity"]) + 1, int(row["camera"])
    split = {"train": "bounding_box_train", "query": "query", "gallery": "bounding_box_test"}
    yield f"market1501/{split[row['split']]}/{identity:04}_c{camera}s1_{number:06}_00.jpg"
    yield f"my-crops/{identity}/{number}.jpg"
    if row["split"] == "train":
        yield f"herd/{identity if number % 2 else 'unknown'}/{number}.jpg"
    else:
        yield f"{'monday' if row['split'] == 'query' else 'tuesday'}/{number}.jpg"
    yield f"crops/{'ab'[number] if number < 2 else number}.jpg"
    if row["split"] == "train" and number % 3 == 0:
        yield f"cuhk01/campus/{identity:04}{camera:03}.png"
        if camera <= 2:
            yield f"VIPeR/cam_{'ab'[camera - 1]}/{identity:03}_0.bmp"


def run_command(arguments):
    with pytest.raises(SystemExit) as ended:
        cli.main(arguments)
    assert not ended.value.code, f"dist-reid {shlex.join(arguments)}"


def given_names(page):
    """The variables that a page's Python leaves to the reader."""
    identities, cameras = np.arange(24) // 4, np.arange(24) % 4
    if page.name == "xqda.md":
        files = [demo_manifest().parent / row["path"] for row in demo_rows(24, 0, 0)]
        images = [np.asarray(Image.open(file)) for file in files]
        names = dict.fromkeys(["train_images", "queries", "gallery"], images)
        return names | {"identities": identities, "cameras": cameras}
    if page.name == "algorithms.md":
        rows = np.random.default_rng(0).normal(size=(24, 8))
        names = dict.fromkeys(["features", "queries", "keys", "query", "gallery"], rows)
        names |= dict.fromkeys(["query_ids", "gallery_ids"], identities)
        return names | dict.fromkeys(["cameras", "query_cameras", "gallery_cameras"], cameras)
    return {}


@each_page_ever
def test_examples_run(page, workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")  # The skinny package has no database.
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (workspace / "mlruns").as_uri())
    names, runs = given_names(page), page.name not in ONLY_PARSED
    for block in tokens(page, "fence", "code_block"):
        if block.info == "python" and (file := re.match(r"# (\S+\.py)\n", block.content)):
            assert block.content.count("\n") < 30
            Path(file[1]).write_text(block.content)
        elif block.info == "python":
            code = compile(block.content, page.name, "exec")
            if runs:
                exec(code, names)
        elif block.info == "yaml" and (file := re.match(r"# (\S+\.yaml)\n", block.content)):
            Path(file[1]).write_text(block.content)
        elif runs and is_shell(block):
            for program, *arguments in commands(block.content):
                if program == "dist-reid":
                    run_command(arguments)


if __name__ == "__main__":
    SETTINGS_PAGE.write_text(current_settings_page())
