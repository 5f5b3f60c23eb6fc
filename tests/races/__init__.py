"""Two daemons' real cores and cron's sweep, and a namesake's, interleaved at every remote call.

`machine` lists the invariants and what the model assumes. For a longer search than the test's:

    python -m tests.races --schedules 20000 --seed 1
"""
