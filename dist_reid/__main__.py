"""`python -m dist_reid` is `dist-reid`."""

from dist_reid.cli import main

if __name__ == "__main__":
    main()
