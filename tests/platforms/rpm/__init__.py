"""The RPMs under dnf and zypper, and the packages' build on other platforms: `make test-rpm`."""
