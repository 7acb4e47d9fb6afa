import json
from types import SimpleNamespace

import pytest
import threadpoolctl

import sparseops as so
from sparseops._cli import main
from sparseops._cli.bench import timing

QUICK = ("--scale", "0.001", "--rounds", "1")


@pytest.fixture
def command(capfd, monkeypatch):
    """Runs the command in this process, and returns its status and output."""

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        out, err = capfd.readouterr()
        return SimpleNamespace(status=status, out=out, err=err, errors=[x for x in err.splitlines() if x[:1] != "["])

    monkeypatch.setattr(timing, "_COPY_BYTES", 1 << 16)
    before = so.get_num_threads()
    so.set_num_threads(before)  # This registers us with threadpoolctl, which restores only the limits that it knew of.
    with threadpoolctl.threadpool_limits():
        yield run
    so.set_num_threads(before)


@pytest.fixture
def bench(command):
    """Runs a very small benchmark on one thread, by default with no optional peers."""

    def run(*arguments, peers="none"):
        return command("bench", *QUICK, "--threads", 1, "--peers", peers, *arguments)

    return run


@pytest.fixture
def results(bench):
    """The JSON of a benchmark that succeeds."""

    def run(*arguments, **options):
        done = bench(*arguments, "--json", **options)
        assert done.status == 0, done.err
        return json.loads(done.out)

    return run
