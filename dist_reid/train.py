"""`dist-reid train`, for launchers that want a module or a file."""

import sys
from pathlib import Path

if __name__ == "__main__":
    # Run as a file, our modules would shadow others, and an installed copy would shadow us.
    package = Path(__file__).resolve().parent
    if Path(sys.path[0]).resolve() == package:
        sys.path[0] = str(package.parent)

    from dist_reid.cli import main

    main(["train", *sys.argv[1:]])
