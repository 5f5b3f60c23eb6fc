"""A private certificate authority, for good certificates and deliberately bad ones."""

import ipaddress
import os
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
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
        self.server_cert, self.server_key = self.server = self._paths("server")
        self.client_cert, self.client_key = self.client = self._paths("client")
        new_authority = not _exists(authority)
        if new_authority:
            self._make_authority()
        if new_authority or not _exists(self.server):
            self.rotate_server()
        if new_authority or not _exists(self.client):
            self.rotate_client()

    def issue_server(
        self, name: str, *, hosts: Sequence[str] = LOOPBACK, days: float = _DAYS
    ) -> Identity:
        names = x509.SubjectAlternativeName([_general_name(host) for host in hosts])
        return self._issue(name, days, ExtendedKeyUsageOID.SERVER_AUTH, names)

    def issue_client(self, name: str, *, days: float = _DAYS) -> Identity:
        return self._issue(name, days, ExtendedKeyUsageOID.CLIENT_AUTH)

    def rotate_server(self, *, days: float = _DAYS) -> Identity:
        """Replace the default server pair. A simulator reads it at its next start()."""
        return self.issue_server("server", days=days)

    def rotate_client(self, *, days: float = _DAYS) -> Identity:
        """Replace the default client pair, under the same paths."""
        return self.issue_client("client", days=days)

    def _paths(self, name: str) -> Identity:
        return Identity(self.directory / f"{name}.crt", self.directory / f"{name}.key")

    def _make_authority(self) -> None:
        key = _new_key()
        # Two CAs of one name would turn "unknown issuer" into "bad signature".
        subject = _subject(f"slingshot simulator CA {os.urandom(4).hex()}")
        _sign(self._paths("ca"), _draft(subject, key, _DAYS, is_ca=True), key, subject, key)

    def _issue(
        self, name: str, days: float, purpose: x509.ObjectIdentifier, *more: x509.ExtensionType
    ) -> Identity:
        authority, authority_key = self._load_authority()
        key = _new_key()
        draft = _draft(_subject(name), key, days, is_ca=False)
        for extension in (x509.ExtendedKeyUsage([purpose]), *more):
            draft = draft.add_extension(extension, critical=False)
        _sign(self._paths(name), draft, key, authority.subject, authority_key)
        return self._paths(name)

    def _load_authority(self) -> tuple[x509.Certificate, _Key]:
        try:
            certificate = x509.load_pem_x509_certificate(self.ca.read_bytes())
            key = serialization.load_pem_private_key(self.ca_key.read_bytes(), None)
        except (TypeError, ValueError):
            key = None
        if not isinstance(key, _Key):
            raise SimulatorError(
                f"the CA in {self.directory} is unusable; remove that directory to get a new one"
            )
        return certificate, key


def _exists(identity: Identity) -> bool:
    return identity.cert.exists() and identity.key.exists()


def _new_key() -> _Key:
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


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


def _sign(
    identity: Identity, draft: x509.CertificateBuilder, key: _Key, issuer: x509.Name, signer: _Key
) -> None:
    """Saves the certificate, and its `key`, as the files of `identity`."""
    signer_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    draft = draft.issuer_name(issuer).add_extension(signer_id, critical=False)
    pem = serialization.Encoding.PEM
    plain = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    replace_file(identity.key, plain)
    replace_file(identity.cert, draft.sign(signer, hashes.SHA256()).public_bytes(pem), 0o644)
