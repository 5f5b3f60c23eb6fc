"""Reads the dates and keys of PEM certificates. Whether one is trusted is for libcurl to say."""

import os
from collections.abc import Sequence
from pathlib import Path

from slingshot.config import Config
from slingshot.errors import ConfigError, SlingshotError


def expiry(path: str | os.PathLike[str]) -> float:
    """Return when the first certificate in a PEM file runs out, in seconds since the epoch."""
    try:
        return pem_expiry(Path(path).read_bytes())
    except OSError as error:
        raise SlingshotError(f"cannot read the certificate {path}: {error.strerror}") from None
    except ValueError:
        raise SlingshotError(
            f"{path} holds no readable certificate", remedy="it must be in PEM form"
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


def check_pair(config: Config, copies: Sequence[Path] = ()) -> None:
    """Raises ConfigError unless the client certificate, if any, goes with its key.

    `copies` of the two files are read in their place.
    """
    if not (config.fm_url and config.fm_mtls_cert and config.fm_mtls_key):
        return
    import ssl  # slow to import

    cert, key = copies or (config.fm_mtls_cert, config.fm_mtls_key)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_ciphers("DEFAULT:@SECLEVEL=0")  # whether a key is long enough is not for us to say
    try:
        context.load_cert_chain(cert, key, password="")
    except OSError as error:
        cause = "they do not belong together, or are not whole PEM files without a passphrase"
        raise ConfigError(
            f"fm_mtls_cert: cannot use {config.fm_mtls_cert} with the key {config.fm_mtls_key}: "
            f"{cause if isinstance(error, ssl.SSLError) else error.strerror}",
            remedy="put both files of one pair in place",
        ) from None
