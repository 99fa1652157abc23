"""Security options that libpq has and asyncpg lacks, such as `channel_binding=require`.

libpq connects once and enforces them. asyncpg then accepts only the certificate that libpq saw, and checks it before
it sends a password, so nobody in the middle can take the place of the server that libpq authenticated.
"""

import ctypes
import ssl
from contextlib import closing
from functools import cache

import psycopg2

from harness.base.errors import Failure
from harness.servers.postgres_url import Options, options_of


@cache
def pinned_context(url: str) -> ssl.SSLContext | None:
    """None if asyncpg can enforce all that the URL asks for."""
    options = options_of(url)
    if not (demands := _beyond_asyncpg(options)):
        return None
    try:
        with closing(psycopg2.connect(**{"connect_timeout": 10, **options, "application_name": "stalebench"})) as libpq:
            if not libpq.info.ssl_in_use:
                raise Failure(f"PostgreSQL: stalebench can enforce {demands[0]} only over TLS. Fix: sslmode=require")
            certificate = _server_certificate(libpq.pgconn_ptr)
    except psycopg2.Error as error:
        raise ConnectionError(str(error).strip()) from None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False  # libpq has, if the URL asks for it
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.load_verify_locations(cadata=certificate)
    context.set_alpn_protocols(["postgresql"])
    if version := options.get("ssl_min_protocol_version"):
        context.minimum_version = ssl.TLSVersion[version.replace(".", "_")]
    if version := options.get("ssl_max_protocol_version"):
        context.maximum_version = ssl.TLSVersion[version.replace(".", "_")]
    if "sslcert" in options:
        context.load_cert_chain(options["sslcert"], options.get("sslkey"), options.get("sslpassword", ""))
    return context


def _beyond_asyncpg(options: Options) -> list[str]:
    asked = {
        "channel_binding": options.get("channel_binding") == "require",
        "require_auth": "require_auth" in options,
        "sslcrldir": "sslcrldir" in options,
        "hostaddr": "hostaddr" in options and options.get("sslmode") == "verify-full",
    }
    return [name for name, is_asked in asked.items() if is_asked]


def _server_certificate(pgconn: int) -> bytes:
    """In DER. psycopg2 has no call for this, so it comes from the libpq and OpenSSL that psycopg2 has loaded."""
    library, pointer = ctypes.CDLL(psycopg2._psycopg.__file__), ctypes.c_void_p
    try:
        session_of, certificate_of = library.PQsslStruct, library.SSL_get0_peer_certificate
    except AttributeError:
        raise Failure("PostgreSQL: this URL's security options need a psycopg2 that is built on OpenSSL 3") from None
    session_of.restype = certificate_of.restype = pointer
    certificate = pointer(certificate_of(pointer(session_of(pointer(pgconn), b"OpenSSL"))))
    encoded = ctypes.create_string_buffer(library.i2d_X509(certificate, None))
    library.i2d_X509(certificate, ctypes.byref(pointer(ctypes.addressof(encoded))))
    return encoded.raw
