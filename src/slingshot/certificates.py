"""Reads the dates of PEM certificates. Whether one is trusted is for libcurl to say."""

import os
from pathlib import Path

from slingshot.errors import SlingshotError


def expiry(path: str | os.PathLike[str]) -> float:
    """Return when the first certificate in a PEM file runs out, in seconds since the epoch."""
    try:
        return pem_expiry(Path(path).read_bytes())
    except OSError as error:
        raise SlingshotError(f"cannot read the certificate {path}: {error.strerror}") from None
    except ValueError:
        raise SlingshotError(
            f"{path} holds no readable certificate; it must be in PEM form"
        ) from None


def pem_expiry(pem: bytes) -> float:
    """Like `expiry`, for PEM text. Raises ValueError if that holds no sound certificate."""
    # Imported late, so that a daemon that is never asked for a date does not pay for it.
    from cryptography import x509

    try:
        chain = x509.load_pem_x509_certificates(pem)
    except x509.InvalidVersion as error:
        raise ValueError(str(error)) from None
    return min(certificate.not_valid_after_utc.timestamp() for certificate in chain)
