"""The decisions behind `Collectives`: synchronous, with clocks and clients passed in. Internal."""
