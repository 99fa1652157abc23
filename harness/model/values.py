"""Cached values: ASCII bytes that carry their item, version and write id under a checksum."""

import re
from binascii import a2b_base64, b2a_base64, crc32
from functools import lru_cache
from random import Random
from struct import Struct
from struct import error as StructError

HEADER_SIZE = 32
_MAGIC = b"\xb1\xb0"  # "sb" in base64
_SEAL = Struct(">2sI")
_STAMP = Struct(">iIQ2x")
_unpack_header = Struct(">2sIiIQ2x").unpack
_HEADER = re.compile(rb"sb[A-Za-z0-9+/]{28}AA")
# Base64's letters, which need no escaping, but without the s that starts a header.
_LETTERS = 4 * b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqr-tuvwxyz0123456789+/"
_PADDINGS = 65_521

# The item (a product's id, or the complement of a page's number), the version and the write id.
Stamp = tuple[int, int, int]


def noise(size: int) -> bytes:
    """Text for bodies, the same in every run. At six random bits a byte, it compresses to three quarters at best."""
    return Random(0).randbytes(size).translate(_LETTERS)


def padded(body: bytes, size: int, item: int) -> bytes:
    start = item * 7919 % _PADDINGS
    return body + _padding(size)[start : start + max(0, size - len(body))]


@lru_cache(maxsize=1)
def _padding(size: int) -> bytes:
    return noise(size + _PADDINGS)


def encode(item: int, version: int, write_id: int, body: bytes) -> bytes:
    sealed = b2a_base64(_STAMP.pack(item, version, write_id), newline=False) + body
    return b2a_base64(_SEAL.pack(_MAGIC, crc32(sealed)), newline=False) + sealed


def decode(value: bytes) -> Stamp | None:
    """The stamp of an intact value; None for a damaged one."""
    try:
        magic, checksum, item, version, write_id = _unpack_header(a2b_base64(value[:HEADER_SIZE]))
    except (ValueError, StructError):
        return None
    return (item, version, write_id) if checksum == crc32(value[8:]) and magic == _MAGIC else None


def find(argument: object) -> Stamp | None:
    """The stamp of a value near the start of a command's argument or reply, which a strategy may have wrapped."""
    if isinstance(argument, str):
        argument = argument[:256].encode()
    if isinstance(argument, bytes) and (match := _HEADER.search(argument, 0, 256)):
        return _unpack_header(a2b_base64(match[0]))[2:]
    return None


def version_of(value: bytes) -> int:
    """The database version of a value, as an application would read it from a column."""
    return _unpack_header(a2b_base64(value[:HEADER_SIZE]))[3]
