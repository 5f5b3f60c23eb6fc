"""HPE's advice on the size of a job's quota."""

# HPE says that systems of 32 or more nodes typically use fewer than 16 addresses a job.
TYPICAL_MAX_ADDRS = 15


def most_useful_addrs(nodes: int) -> int:
    """Each address is a tree with a root of its own, so a job's nodes should outnumber them."""
    return nodes - 1
