"""When the team keeps to one thread because its workers have to wait for cores. Times are in milliseconds."""

import ctypes
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
SOURCES = HERE.parents[1] / "src_c"

pytestmark = pytest.mark.skipif(not SOURCES.is_dir(), reason="compiles a header of src_c")


class Team:
    def __init__(self, library, workers):
        self.library = library
        library.start(workers)

    def region(self, worked, delay):
        self.wait(worked + delay)
        return self.library.book(worked / 1e3, delay / 1e3)

    def wait(self, time, busy_rivals=0):
        ctypes.c_double.in_dll(self.library, "time_now").value += time / 1e3
        ctypes.c_double.in_dll(self.library, "rivals_used").value += busy_rivals * time / 1e3

    def stalls_until_rest(self):
        return next(count for count in range(1, 100) if self.region(1, 5))

    def length_of_rest(self, busy_rivals):
        for time in range(10_000):
            if not self.library.resting():
                return time
            self.wait(1, busy_rivals)
        raise AssertionError("the rest never ends")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("contention") / "contention.so"
    subprocess.run(["cc", "-shared", "-fPIC", f"-I{SOURCES}", HERE / "driven_contention.c", "-o", path], check=True)
    library = ctypes.CDLL(path)
    library.book.argtypes = [ctypes.c_double] * 2
    library.book.restype = library.resting.restype = ctypes.c_bool
    return library


@pytest.fixture
def team(library):
    return Team(library, workers=1)


@pytest.mark.parametrize(("worked", "delay"), [(0.05, 0.3), (100, 20)], ids=["waking a worker", "a long job"])
def test_ordinary_delays_never_start_a_rest(team, worked, delay):
    assert not any(team.region(worked, delay) for _ in range(1000))
    assert team.length_of_rest(busy_rivals=1) == 0


def test_repeated_stalls_start_a_rest_however_good_the_past_was(team):
    for _ in range(1000):
        team.region(10, 0)
    assert team.stalls_until_rest() == 3


def test_rare_stalls_are_paid_off(team):
    for _ in range(100):
        assert not team.region(1, 8)
        assert not any(team.region(1, 0) for _ in range(20))


def test_a_rest_is_short_and_forgiven_if_no_rival_is_busy(team):
    for _ in range(2):
        assert team.stalls_until_rest() == 3
        assert 10 <= team.length_of_rest(busy_rivals=0) <= 15


def test_a_rest_ends_soon_after_the_rival_does(team):
    team.stalls_until_rest()
    for _ in range(100):
        team.wait(1, busy_rivals=1)
        assert team.library.resting()
    assert team.length_of_rest(busy_rivals=0) <= 25


def test_under_a_lasting_rival_each_try_costs_one_stall(team):
    team.stalls_until_rest()
    for _ in range(3):
        assert 300 <= team.length_of_rest(busy_rivals=1) <= 315
        assert team.stalls_until_rest() == 1


@pytest.mark.parametrize(("busy_rivals", "is_long"), [(1, False), (7, False), (9, True)])
def test_a_rival_counts_if_it_takes_half_of_the_workers_cores(library, busy_rivals, is_long):
    team = Team(library, workers=16)
    team.stalls_until_rest()
    assert (team.length_of_rest(busy_rivals) > 100) == is_long
