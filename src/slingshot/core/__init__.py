"""The decisions, behind `service.Service`. The runtime and the clients are passed in. Internal."""
