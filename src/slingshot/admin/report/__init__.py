"""Sums up the history of the cluster's daemons."""
