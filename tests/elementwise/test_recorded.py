"""Results recorded from Paddle."""

import runpy


def test_every_case_recorded_from_paddle_agrees(device, shared):
    replay = runpy.run_path(str(shared / "reference" / "replay.py"))
    cases = replay["load"](shared / "reference" / "paddle.npz")
    differing = [
        (number, case["function"])
        for number, case in enumerate(cases)
        if not all(replay["agrees"](*form) for form in replay["results"](case, device.name))
    ]
    assert (len(cases), differing) == (508, [])
