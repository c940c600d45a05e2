"""The run folder: who may write to it, and which run it holds."""

import os
import re
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from dist_reid.config import DEMO_DATA, Config
from dist_reid.data.sets import ImageSet
from dist_reid.distributed.world import World
from dist_reid.errors import UserError
from dist_reid.evaluation import trained
from dist_reid.files import PARTIAL_NAMES, atomic_write
from dist_reid.recipes import to_yaml
from dist_reid.reporting import snapshot

_HEADER = "# dist-reid run folder, format "
_FORMAT = 2  # A run of format 1 began under release 0.1.0, and goes on reading its data that way.
# What a killed run was writing. The last is safetensors' own temporary file.
_LITTER = (
    PARTIAL_NAMES,
    f"checkpoints/{PARTIAL_NAMES}",
    f"tensorboard/{PARTIAL_NAMES}",
    "checkpoints/.tmp??????",
)


def default_folder(config: Config) -> Path:
    data = "demo" if config.data.path == DEMO_DATA else Path(config.data.path or "").resolve().stem
    name = "-".join(dict.fromkeys(filter(None, [config.name, data])))
    return Path("runs", re.sub(r"[^\w.-]+", "_", name))


@contextmanager
def claimed(folder: Path, world: World) -> Iterator[None]:
    """Hold the folder for this run. The lock ends with rank 0's process, however that ends."""
    with ExitStack() as held:
        token = world.on_first(lambda: held.enter_context(_locked(folder)))
        world.on_each(lambda: _check_shared(folder, token))
        yield


def check_unused(folder: Path) -> None:
    """For a folder without checkpoints: a run that saved nothing may be replaced, and no more."""
    protected = ["model.safetensors"]
    if not _starts_with(folder / "config.yaml", _HEADER):
        protected += ["config.yaml", "metrics.jsonl", "report.html", snapshot.FILE, trained.FILE]
    if found := [name for name in protected if (folder / name).exists()]:
        raise UserError(
            f"{folder} holds {found[0]}, but no checkpoint to resume. Choose another --out."
        )


def is_of_first_release(folder: Path) -> bool:
    has_checkpoints = any(folder.glob("checkpoints/step-*.safetensors"))
    return has_checkpoints and _starts_with(folder / "config.yaml", f"{_HEADER}1\n")


def write_config(folder: Path, config: Config) -> None:
    header = f"{_HEADER}{1 if is_of_first_release(folder) else _FORMAT}\n"
    with atomic_write(folder / "config.yaml") as partial:
        partial.write_text(header + to_yaml(config), encoding="utf-8")


def trained_before(folder: Path, config: Config, *, resuming: bool) -> trained.Trained | None:
    """What the weights that a run starts or resumes from have trained on, if that is known."""
    is_recorded = resuming and (folder / trained.FILE).exists()
    return trained.read_trained(folder if is_recorded else config.model.weights, config.data)


def write_trained(
    folder: Path, images: ImageSet, config: Config, earlier: trained.Trained | None
) -> None:
    record = trained.Trained.of(images, config.data, first_release=is_of_first_release(folder))
    if not config.train.epochs:
        record = replace(record, digests=record.digests[:0], names=record.names[:0])
    record.after(earlier).save(folder)


def _starts_with(file: Path, text: str) -> bool:
    return file.is_file() and file.read_bytes().startswith(text.encode())


@contextmanager
def _locked(folder: Path) -> Iterator[str]:
    # A lock that is only a file would outlive a killed run.
    lock = FileLock(folder / ".lock", blocking=False, fallback_to_soft=False)
    try:
        held = lock.acquire()
    except Timeout:
        raise UserError(f"Another run is using {folder}. Choose another --out.") from None
    except OSError as error:
        raise UserError(
            f"Cannot write to {folder}: {error.strerror}. Choose another --out, on a file system "
            "with flock."
        ) from None
    with held:
        for pattern in _LITTER:
            for litter in folder.glob(pattern):
                litter.unlink()
        token, claim = secrets.token_hex(8), folder / ".claim"
        with atomic_write(claim) as partial:
            partial.write_text(token)
        try:
            yield token
        finally:
            claim.unlink(missing_ok=True)


def _check_shared(folder: Path, token: str) -> None:
    claim = folder / ".claim"
    # NFS remembers for a minute that a path was missing, unless its parent is listed.
    for parent in reversed(claim.absolute().parents):
        with suppress(OSError), os.scandir(parent) as entries:
            next(entries, None)
    if not claim.is_file() or claim.read_text() != token:
        raise UserError(
            f"This node does not see rank 0's {folder}. Put --out on a file system that all "
            "nodes share."
        )
