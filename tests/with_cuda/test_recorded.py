"""Results recorded from Paddle and DGL, replayed on the GPU."""

import subprocess
import sys

import pytest


@pytest.mark.cuda
@pytest.mark.parametrize("peer", ["paddle", "dgl"])
def test_recorded_results_agree(shared, peer):
    folder = shared / "reference"
    command = [sys.executable, folder / "replay.py", folder / f"{peer}.npz", "cuda"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert "recorded cases agree" in done.stdout
