"""A mistake that is found before the ranks have met. This module loads without torch."""

import os
from typing import NoReturn

from dist_reid.errors import UserError


def tell_once(mistake: UserError) -> NoReturn:
    """Under a launcher every rank finds the same mistake, so they meet to choose who tells."""

    def fail(*_: object) -> NoReturn:
        raise mistake

    if os.environ.keys() & {"WORLD_SIZE", "SLURM_STEP_NUM_TASKS"}:  # only then wait for torch
        from dist_reid.distributed.rendezvous import launcher_rank_info
        from dist_reid.launch.outside import run_as_rank

        if (info := launcher_rank_info()) and info.size > 1:
            run_as_rank(fail, (), info, "auto")
    fail()
