"""Looks up the names of `operators` in this host's user database, which may be slow. Internal."""

import ctypes
import grp
import os
import pwd
from collections.abc import Collection

_MAX_GROUPS = 65536  # Linux's limit


def is_named(uid: int, names: Collection[str]) -> bool:
    if any(_id_of(name) == uid for name in names if not name.startswith("@")):
        return True
    groups = {_id_of(name) for name in names if name.startswith("@")}
    return bool(groups and groups & _groups_of(uid))


def unknown_names(names: Collection[str]) -> list[str]:
    return [name for name in names if _id_of(name) is None]


def _id_of(name: str) -> int | None:
    bare = name.removeprefix("@")
    if bare.isdecimal():
        return int(bare)
    try:
        return pwd.getpwnam(name).pw_uid if bare == name else grp.getgrnam(bare).gr_gid
    except KeyError:
        return None


def _groups_of(uid: int) -> set[int]:
    try:
        user = pwd.getpwuid(uid)
    except KeyError:
        return set()
    count, groups = ctypes.c_int(_MAX_GROUPS), (ctypes.c_uint * _MAX_GROUPS)()
    # os.getgrouplist would keep the interpreter's lock while it waits, and so stop every thread.
    ctypes.CDLL(None).getgrouplist(
        os.fsencode(user.pw_name), ctypes.c_uint(user.pw_gid), groups, ctypes.byref(count)
    )
    return set(groups[: count.value])
