"""The values in a fleet file that describe services, domains and programs."""

import re
import ssl
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, NonNegativeInt, WithJsonSchema

from kbfleet.config.addresses import split_url
from kbfleet.config.problems import quoted
from kbfleet.config.values import LocalPath, Name, read_with, text_of
from kbwire.services import SECRET_FIELD

NO_HEADER = "none"
_CREDENTIAL_HEADER = re.compile("(?:proxy-)?authorization|(?:set-)?cookie|.*(?:api-?key|token|secret)")
_TRANSPORT_HEADER = re.compile("host|connection|upgrade|te|trailer|expect|content-length|.*-encoding")
_DOMAIN = re.compile(r"(?=.{1,253}$)(?:[a-z0-9_][a-z0-9_-]{0,62}\.)+[a-z][a-z0-9-]{0,62}")
_PEM = re.compile(rb"-----BEGIN CERTIFICATE-----[\sA-Za-z0-9+/=]+-----END CERTIFICATE-----")


def check_domain(text: str) -> str:
    """Return a host name, or `*.` and a domain, in the ASCII form that clients send."""
    wildcard = "*." if text.startswith("*.") else ""
    with suppress(UnicodeError):
        name = text.removeprefix(wildcard).removesuffix(".").encode("idna").decode().lower()
        if _DOMAIN.fullmatch(name):
            return wildcard + name
    if re.search("[/:]", text):
        raise ValueError("Write the name alone, such as pypi.org. It opens ports 443 and 80, for any path.")
    raise ValueError(
        f"{quoted(text)} is not a destination. Write internet, an address, a name such as pypi.org, "
        'or a wildcard such as "*.example.org".'
    )


def check_service_url(text: str) -> str:
    parts = split_url(text)
    if parts.scheme not in ("http", "https") or not re.fullmatch(r"[!-~]+", text) or re.search("[?#]", text):
        raise ValueError("Write https://HOST, with a port and a path if it needs them, and nothing else.")
    return parts.geturl().rstrip("/")


def check_header(text: str) -> str:
    if text.lower() == NO_HEADER:
        return NO_HEADER
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9-]*:[ -~]+", text) or text.count(SECRET_FIELD) != 1:
        raise ValueError(
            f'Write the header in quotes, with {SECRET_FIELD} for the key: "Authorization: Bearer '
            f'{SECRET_FIELD}". The key itself is given to `kbfleet secret set`. Write none for no key.'
        )
    return text


def check_header_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z][\w-]{0,100}", text, re.ASCII):
        raise ValueError("Write a header's name alone, such as X-Tenant.")
    if _CREDENTIAL_HEADER.fullmatch(name := text.lower()):
        raise ValueError(f"{text} carries a credential. Name it in `header`, and run `kbfleet secret set`.")
    if _TRANSPORT_HEADER.fullmatch(name):
        raise ValueError(f"The gateway sets {text} itself. Leave it out.")
    return name


def check_header_value(text: str) -> str:
    if not re.fullmatch("[ -~]{1,2000}", text) or SECRET_FIELD in text:
        raise ValueError("Write one line of ASCII text, with no key. The key goes in `header`.")
    return text


def check_url_path(text: str) -> str:
    if not re.fullmatch(r"/[\w.~%*:@+=,/-]{0,500}", text, re.ASCII):
        raise ValueError(
            f"{quoted(text)} is not a path. Start with /, write * for any text, and percent-encode the rest."
        )
    return text


def check_package(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9+.-]{0,98}[a-z0-9+]", text.lower()):
        raise ValueError(f"{quoted(text)} is not the name of a Debian package, such as git.")
    return text.lower()


def certificates_in(file: Path) -> str:
    """Return only the certificates of a PEM file, so that a private key beside them goes nowhere."""
    try:
        text = b"\n".join(_PEM.findall(file.read_bytes())).decode().replace("\r", "")
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=text)
    except (OSError, ValueError):
        raise ValueError(
            f"No certificate can be read from {file}. Give the CA's file, in PEM form."
        ) from None
    return text


def _check_certificates(file: Path) -> Path:
    certificates_in(file)
    return file


def _none_if_unlimited(value: object) -> object:
    if (text := text_of(value)).lower() == "unlimited":
        return None
    if re.search("[a-zA-Z]", text):
        raise ValueError(f"{quoted(text)} is not a budget. Write a number of tokens in digits, or unlimited.")
    return value


_TEXT = WithJsonSchema({"type": "string"})

ServiceName = Annotated[Name, BeforeValidator(lambda value: text_of(value).lower())]
ServiceUrl = Annotated[str, read_with(check_service_url), _TEXT]
Header = Annotated[str, read_with(check_header), _TEXT]
HeaderName = Annotated[
    str, read_with(check_header_name), WithJsonSchema({"type": "string", "pattern": "^[A-Za-z]"})
]
HeaderValue = Annotated[str, read_with(check_header_value), WithJsonSchema({"type": ["string", "number"]})]
UrlPath = Annotated[str, read_with(check_url_path), WithJsonSchema({"type": "string", "pattern": "^/"})]
PackageName = Annotated[str, read_with(check_package), _TEXT]
TokenBudget = Annotated[
    NonNegativeInt | None,
    BeforeValidator(_none_if_unlimited),
    WithJsonSchema({"anyOf": [{"type": "integer", "minimum": 0}, {"enum": ["unlimited", None]}]}),
]
CertificateFile = Annotated[LocalPath, AfterValidator(_check_certificates)]
