"""Whether torch.compile can work on this machine's GPUs. Triton builds a C file at first use."""

import os
import shutil
import subprocess
import sysconfig
from importlib.util import find_spec


def why_cannot_compile() -> str | None:
    """What is missing and how to get it, or None."""
    if find_spec("triton") is None:
        return "Triton is not installed. Install the version that torch asks for."
    # As Triton chooses.
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    if not compiler or not shutil.which(compiler):
        missing = (
            f"CC names {compiler}, which is not here" if compiler else "there is no C compiler"
        )
        return f"{missing}. Install gcc, or name a compiler in CC."
    headers = sysconfig.get_path("include", "posix_prefix")
    built = subprocess.run(
        [compiler, f"-I{headers}", "-fsyntax-only", "-x", "c", "-"],
        input=b"#include <Python.h>\n",
        capture_output=True,
    )
    if built.returncode:
        return (
            f"{compiler} cannot compile Python.h from {headers}. Install Python's and the C"
            " library's headers (Debian: python3-dev and libc6-dev)."
        )
    return None
