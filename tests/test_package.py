import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.tiny import TINY

CHECKOUT = Path(__file__).parents[1]
PACKAGE = CHECKOUT / "dist_reid"
# A module imports from its own line and from later ones.
LAYERS = [
    "__init__ __main__ train cli api",
    "commands",
    "launch",
    "training",
    "reporting",
    "xqda",
    "evaluation",
    "labelling",
    "inference",
    "models",
    "data",
    "distributed",
    "algorithms",
    "ops",
    "recipes config plugins",
    "console files allocator errors",
]
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-cache-dir"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]


def imports():
    """(file, module) for every import, those inside functions included."""
    for file in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((file.relative_to(PACKAGE), prefix + name.name) for name in node.names)


def test_imports_run_down_the_layers():
    level = {name: index for index, line in enumerate(LAYERS) for name in line.split()}
    upwards = [
        f"{file} imports {module}"
        for file, module in imports()
        if module.startswith("dist_reid.")
        and level[module.split(".")[1]] < level[file.parts[0].removesuffix(".py")]
    ]
    assert not upwards


@pytest.mark.parametrize("library", ["deepspeed", "ray", "cupy", "faiss"])
def test_a_heavy_library_is_imported_in_one_module(library):
    assert len({file for file, module in imports() if module.split(".")[0] == library}) == 1


def test_only_one_package_uses_torch_distributed():
    users = {file.parts[0] for file, module in imports() if module.startswith("torch.distributed")}
    assert users == {"distributed"}


def call(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder) for path in files if "__pycache__" not in path.parts}


@pytest.fixture
def source(tmp_path):
    """A copy, since a stale build folder in the checkout would supply what a wheel omits."""
    folder = tmp_path / "source"
    for name in "dist_reid", "configs", "kernels":
        shutil.copytree(
            CHECKOUT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in "pyproject.toml", "README.md", "LICENSE", ".gitignore":
        shutil.copy(CHECKOUT / name, folder)
    return folder


def as_wheel(source):
    call(*PIP, "wheel", *OFFLINE, "--wheel-dir", source.parent, source)
    return next(source.parent.glob("*.whl"))


def as_git_url(source):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in ["init"], ["add", "."], ["commit", "--no-verify", "--no-gpg-sign", "-m", "All"]:
        call(*git, *words)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("form", [as_wheel, as_git_url])
def test_an_installed_copy_is_whole_and_runs_outside_the_checkout(tmp_path, source, form):
    expected = files_in(source / "dist_reid")
    expected |= {name / path for name in ("configs", "kernels") for path in files_in(source / name)}
    target = tmp_path / "target"
    call(*PIP, "install", *OFFLINE, "--no-compile", "--target", target, form(source))
    shutil.rmtree(source)
    assert files_in(target / "dist_reid") == expected

    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(target)}}
    program = "from dist_reid.files import bundled; print(bundled('kernels'))"
    assert call(sys.executable, "-c", program, **outside) == f"{target}/dist_reid/kernels\n"
    assert "eps: 0.7" in call(target / "bin/dist-reid", "config", "msmt17", **outside)
    if form is as_wheel:  # the other holds the same files
        call(target / "bin/dist-reid", "train", *TINY, "train.epochs=0", **outside)
        assert (tmp_path / "runs/demo/report.html").is_file()
