"""Checking where a result will go, before the work that makes it."""

import mmap
import os
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

from dist_reid.data.tables import untouched_header
from dist_reid.errors import UserError


def check_output(out: Path, suffix: str, *inputs: Path, command: str = "") -> None:
    """Refuse a path that cannot be written, or that holds a file of the user's.

    Args:
        out: The file to be written. Nothing is left there.
        suffix: What its name must end in.
        inputs: What the command reads.
        command: The command whose earlier output may be replaced. By default, the first that
            `_OWN_FILES` lists for the suffix.
    """
    try:
        if out.is_dir():
            raise UserError(f"{out} is a folder. Name a file, such as {out / f'result{suffix}'}.")
        if out.suffix.lower() != suffix:
            raise UserError(f"The output's name must end in {suffix}, and {out} does not.")
        for given in (path.expanduser() for path in inputs):
            if out.exists() and given.exists() and out.samefile(given):
                raise UserError(f"{out} is an input of this command. Choose another output.")
        command = command or next(iter(_OWN_FILES[suffix]))
        if out.exists() and not _is_replaceable(out, _OWN_FILES[suffix][command]):
            raise UserError(
                f"{out} exists, and is not as `dist-reid {command}` wrote it, so it is kept."
                " Choose another output, or move that file away."
            )
        folder = next(parent for parent in out.absolute().parents if os.path.lexists(parent))
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror}. Choose another output.") from error


Recogniser = Callable[[Path], bool]


def _is_replaceable(file: Path, is_own: Recogniser) -> bool:
    """An empty file, as `mktemp` makes, holds nothing to lose."""
    return file.is_file() and (not file.stat().st_size or is_own(file))


def _table(*first: str, never: str = "") -> Recogniser:
    def is_own(file: Path) -> bool:
        header = untouched_header(file)
        return header[: len(first)] == list(first) and never not in header

    return is_own


def _containing(*marks: bytes) -> Recogniser:
    def is_own(file: Path) -> bool:
        with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ) as data:
            return all(data.rfind(mark) >= 0 for mark in marks)

    return is_own


def _is_embeddings(file: Path) -> bool:
    try:
        with zipfile.ZipFile(file) as archive:
            return {"embeddings.npy", "model.npy", "format.npy"} <= set(archive.namelist())
    except zipfile.BadZipFile:
        return False


def _is_xqda_curves(file: Path) -> bool:
    scores = file.with_name("scores.json")
    return scores.is_file() and _is_replaceable(scores, _OWN_FILES[".json"]["xqda"])


# Files are known by their contents, which survive copying, as no record beside them would.
_OWN_FILES: dict[str, dict[str, Recogniser]] = {
    ".csv": {
        "cluster": _table("path", "cluster"),
        "identify": _table("path", "identity", "probability"),
        "review": _table("a", "b", never="same"),
    },
    ".html": {
        "search": _containing(b"<title>Search results</title>", b"default-src 'none'"),
        "review": _containing(b'<meta name="generator" content="dist-reid review">'),
        "report": _containing(" · dist-reid</title>".encode()),
    },
    ".npz": {"embed": _is_embeddings},
    ".onnx": {"export": _containing(b"float32 RGB")},
    ".json": {"xqda": _containing(b'"mean_ap_std"', b'"skipped_queries"', b'"splits"')},
    ".png": {"xqda": _is_xqda_curves},
}
