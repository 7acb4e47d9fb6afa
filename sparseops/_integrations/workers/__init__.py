"""Worker processes that are given work while the switch is on have it on too."""

REMARK = "Worker processes had the switch on too, but their calls are not listed. To see those, run with one job."
