#!/bin/sh
# Starts, stops and restarts nothing.
exit 0
