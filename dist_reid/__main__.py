"""`python -m dist_reid` is `dist-reid`."""

import sys

from dist_reid.cli import run_program

if __name__ == "__main__":
    # `deepspeed --module` puts its option before the command's name.
    run_program([word for word in sys.argv[1:] if not word.startswith("--local_rank=")])
