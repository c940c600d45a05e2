"""Checking where a result will go, before the work that makes it."""

import os
import tempfile
from pathlib import Path

from dist_reid.errors import UserError


def check_output(out: Path, suffix: str, *inputs: Path) -> None:
    """Refuse a path that cannot be written, or whose file is an input. It leaves nothing behind."""
    try:
        if out.is_dir():
            raise UserError(f"{out} is a folder. Name a file, such as {out / f'result{suffix}'}.")
        # The suffix keeps images, models and a run's other files from being replaced.
        if out.suffix.lower() != suffix:
            raise UserError(f"The output's name must end in {suffix}, and {out} does not.")
        for given in (path.expanduser() for path in inputs):
            if out.exists() and given.exists() and out.samefile(given):
                raise UserError(f"{out} is an input of this command. Choose another output.")
        folder = next(parent for parent in out.absolute().parents if os.path.lexists(parent))
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror}. Choose another output.") from error
