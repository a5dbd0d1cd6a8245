"""A cluster CA and a node certificate, made afresh for each server."""

import datetime
import ipaddress
import ssl
import tempfile
from dataclasses import dataclass

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from kblab.api.topology import NodeSpec

_CA_NAME = "Proxmox Virtual Environment"
_SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=True,
    encipher_only=False,
    decipher_only=False,
)


@dataclass(frozen=True)
class Identity:
    ca_pem: str
    fingerprint: str
    context: ssl.SSLContext


def make_identity(node: NodeSpec, *, ca_key_usage: bool) -> Identity:
    # Elliptic keys, unlike Proxmox's RSA ones, take no time to generate.
    ca_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    ca = _draft(_CA_NAME, ca_key, ca_key).add_extension(x509.BasicConstraints(True, None), critical=True)
    if ca_key_usage:
        ca = ca.add_extension(_SIGNS_CERTIFICATES, critical=True)
    fqdn = f"{node.name}.{node.searchdomain}"
    names: list[x509.GeneralName] = [x509.DNSName(name) for name in ("localhost", node.name, fqdn)]
    names += [x509.IPAddress(ipaddress.ip_address(ip)) for ip in sorted({"127.0.0.1", "::1", node.address})]
    certificate = (
        _draft(fqdn, key, ca_key)
        .add_extension(x509.BasicConstraints(False, None), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .sign(ca_key, hashes.SHA256())
    )
    return Identity(
        ca_pem=ca.sign(ca_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode(),
        fingerprint=certificate.fingerprint(hashes.SHA256()).hex(":").upper(),
        context=_server_context(certificate, key),
    )


def _draft(
    subject: str, key: ec.EllipticCurvePrivateKey, ca_key: ec.EllipticCurvePrivateKey
) -> x509.CertificateBuilder:
    now = datetime.datetime.now(datetime.UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, subject)]))
        .issuer_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, _CA_NAME)]))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=1))
        .not_valid_after(now + datetime.timedelta(days=730))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()), critical=False
        )
    )


def _server_context(certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    pem = serialization.Encoding.PEM
    with tempfile.NamedTemporaryFile(prefix="kblab-", suffix=".pem") as chain:  # ssl loads only from files
        chain.write(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
        chain.write(certificate.public_bytes(pem))
        chain.flush()
        context.load_cert_chain(chain.name)
    return context
