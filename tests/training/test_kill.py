import json
import subprocess
import sys
from pathlib import Path


def test_a_run_killed_again_and_again_ends_on_the_same_weights():
    # A process of its own, since this one has run torch and cannot fork.
    soak = [sys.executable, Path(__file__).parents[1] / "soak.py", "--kills=6"]
    done = subprocess.run(
        [*soak, "--aim", "caching", "stepping", "saving"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert sum(json.loads(done.stdout.splitlines()[-1])["kills"].values()) == 6
