"""The benchmark that `make bench` runs. It is not installed with the package."""
