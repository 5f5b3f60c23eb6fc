"""The benchmark that `make bench` runs. It is not installed with the package.

Four words are used throughout. An *arm* is one of the variants that a measurement compares. The
*replay* sends the requests that Slurm's own plugin would send. The *floor* is a bare MUNGE echo
server, whose round trip is the least that a grant could cost. The arm *released* is the last
release, built from git's history.
"""
