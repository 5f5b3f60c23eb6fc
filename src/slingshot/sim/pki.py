"""A private certificate authority, for good certificates and deliberately bad ones."""

import ipaddress
import os
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from slingshot.sim.files import replace_file
from slingshot.sim.options import SimulatorError

LOOPBACK = ("localhost", "127.0.0.1", "::1")
_DAYS = 3650
_Key = rsa.RSAPrivateKey


class Identity(NamedTuple):
    cert: Path
    key: Path


class Pki:
    """A CA with one server and one client certificate, made in `directory` unless already there.

    Another directory gives another CA. A negative `days` gives an expired certificate.
    """

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self.directory = Path(directory).absolute()
        self.directory.mkdir(parents=True, exist_ok=True)
        self.ca, self.ca_key = authority = self._paths("ca")
        self.server = self._paths("server")
        self.client_cert, self.client_key = self.client = self._paths("client")
        if is_new := not _exists(authority):
            self._issue("ca", _DAYS)
        if is_new or not _exists(self.server):
            self.issue_server("server")
        if is_new or not _exists(self.client):
            self.issue_client("client")

    def issue_server(
        self, name: str, *, hosts: Sequence[str] = LOOPBACK, days: float = _DAYS
    ) -> Identity:
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        names = x509.SubjectAlternativeName([_general_name(host) for host in hosts])
        return self._issue(name, days, usage, names)

    def issue_client(self, name: str, *, days: float = _DAYS) -> Identity:
        return self._issue(name, days, x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]))

    def _paths(self, name: str) -> Identity:
        return Identity(self.directory / f"{name}.crt", self.directory / f"{name}.key")

    def _issue(self, name: str, days: float, *uses: x509.ExtensionType) -> Identity:
        """Without `uses` it makes the CA, which signs itself."""
        key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
        # Two CAs of one name would turn "unknown issuer" into "bad signature".
        title = name if uses else f"slingshot simulator CA {os.urandom(4).hex()}"
        subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, title)])
        issuer, signer = self._load_authority() if uses else (subject, key)
        draft = _draft(subject, key, days, is_ca=not uses).issuer_name(issuer)
        signer_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
        for extension in *uses, signer_id:
            draft = draft.add_extension(extension, critical=False)
        files, pem = self._paths(name), Encoding.PEM
        replace_file(files.key, key.private_bytes(pem, PrivateFormat.PKCS8, NoEncryption()))
        replace_file(files.cert, draft.sign(signer, hashes.SHA256()).public_bytes(pem), 0o644)
        return files

    def _load_authority(self) -> tuple[x509.Name, _Key]:
        with suppress(TypeError, ValueError):
            certificate = x509.load_pem_x509_certificate(self.ca.read_bytes())
            key = serialization.load_pem_private_key(self.ca_key.read_bytes(), None)
            if isinstance(key, _Key):
                return certificate.subject, key
        raise SimulatorError(
            f"the CA in {self.directory} is unusable; remove that directory to get a new one"
        )


def _exists(identity: Identity) -> bool:
    return identity.cert.exists() and identity.key.exists()


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _draft(subject: x509.Name, key: _Key, days: float, *, is_ca: bool) -> x509.CertificateBuilder:
    """With the extensions that strict verification, Python's default from 3.13, insists on."""
    now = datetime.now(UTC)
    end = now + timedelta(days=days)
    usage = x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=not is_ca,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=is_ca,
        crl_sign=is_ca,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(min(now, end) - timedelta(days=1))
        .not_valid_after(end)
        .add_extension(x509.BasicConstraints(ca=is_ca, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )
