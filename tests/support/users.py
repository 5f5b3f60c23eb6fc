"""Two ordinary accounts that every Debian system has, so that tests need not make any."""

import pwd

USER = "daemon"
OTHER_USER = "bin"


def uid_of(user):
    return pwd.getpwnam(user).pw_uid
