#!/bin/sh
# Registers a new init script as disabled. One that has links already keeps them.
if [ "${2:-}" = defaults ]; then
    set -- "$1" defaults-disabled
fi
exec /usr/sbin/update-rc.d "$@"
