"""The proxies' parsers on generated messages, however those are split."""

import struct

import hiredis
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.proxy import pgwire, resp

fuzzed = settings(max_examples=60, derandomize=True, database=None, deadline=None)
# Contents that look like framing are what a parser trips over.
BLOBS = st.binary(max_size=12) | st.lists(st.sampled_from([b"\r", b"\n", b"\0", b"*1", b"$3", b"Z"])).map(b"".join)
LINES = st.text("abc *$-:1", max_size=8).map(str.encode)
TLS_REQUEST, GSS_REQUEST = (struct.pack(">ii", 8, code) for code in (80877103, 80877104))
LARGE = b"\r\n$3\r\n\0Z" * 500_000


def blob(content, kind=b"$"):
    return b"%s%d\r\n%s\r\n" % (kind, len(content), content)


def several(kind, parts, per_entry=1):
    return b"%s%d\r\n%s" % (kind, len(parts) // per_entry, b"".join(parts))


def collections(elements):
    pairs = st.dictionaries(BLOBS.map(blob), elements, max_size=3)
    maps = pairs.map(lambda entries: several(b"%", [part for pair in entries.items() for part in pair], 2))
    return maps | st.builds(several, st.sampled_from([b"*", b"~"]), st.lists(elements, max_size=4))


SCALARS = st.one_of(
    BLOBS.map(blob),
    BLOBS.map(lambda content: blob(b"txt:" + content, b"=")),
    LINES.map(b"+%s\r\n".__mod__),
    LINES.map(b"-ERR %s\r\n".__mod__),
    st.integers(-(2**63), 2**63 - 1).map(b":%d\r\n".__mod__),
    st.sampled_from(
        [b"$-1\r\n", b"*-1\r\n", b"_\r\n", b"#t\r\n", b"#f\r\n", b",1.5\r\n", b"(12345678901234567890\r\n"]
    ),
)
VALUES = st.recursive(SCALARS, collections, max_leaves=8)
REPLIES = VALUES | st.lists(VALUES, min_size=1, max_size=3).map(lambda parts: several(b">", parts))
COMMANDS = st.tuples(st.sampled_from([b"get", b"SET"]), st.lists(BLOBS, max_size=4)).map(lambda c: (c[0], *c[1]))


def splits(stream):
    """Whole, byte by byte, and in two at every byte."""
    yield [stream]
    yield [stream[at : at + 1] for at in range(len(stream))]
    yield from ([stream[:at], stream[at:]] for at in range(1, len(stream)))


def assert_cut_into(messages, new_parser):
    for pieces in splits(b"".join(messages)):
        parser = new_parser()
        assert [message for piece in pieces for message in parser.feed(piece)] == messages


def as_resp2(value):
    if isinstance(value, dict):
        return [as_resp2(part) for pair in value.items() for part in pair]
    if isinstance(value, list):
        return list(map(as_resp2, value))
    if isinstance(value, Exception):
        return Exception, str(value).removeprefix("ERR ")
    return str(value).encode() if isinstance(value, float) else value


@fuzzed
@given(st.lists(REPLIES, min_size=1, max_size=3))
def test_replies_are_cut_and_read_as_hiredis_does(replies):
    assert_cut_into(replies, resp.Frames)
    for reply in replies:
        reader = hiredis.Reader()
        reader.feed(reply)
        assert as_resp2(resp.value_in(reply)) == as_resp2(reader.gets())
        assert not reader.has_data()


@fuzzed
@given(VALUES, VALUES)
def test_attributes_belong_to_the_element_after_them(attribute, value):
    described = several(b"|", [blob(b"about"), attribute], 2) + value
    assert_cut_into([described, several(b"*", [described, value]), blob(b"ERR x", b"!")], resp.Frames)
    assert as_resp2(resp.value_in(described)) == as_resp2(resp.value_in(value))


@fuzzed
@given(st.lists(COMMANDS, min_size=1, max_size=3), st.booleans())
def test_commands_come_out_as_they_were_packed(commands, inline):
    def as_text(command):
        return b" ".join(b'"%s"' % b"".join(b"\\x%02x" % byte for byte in word) for word in command) + b"\r\n"

    frames = list(map(as_text if inline else hiredis.pack_command, commands))
    assert_cut_into(frames, lambda: resp.Frames(from_a_client=True))
    assert list(map(resp.command_in, frames)) == [(name.decode().upper(), *rest) for name, *rest in commands]


def message(kind, body):
    return kind + struct.pack(">i", 4 + len(body)) + body


def fields(values):
    packed = (struct.pack(">i", -1) if value is None else struct.pack(">i", len(value)) + value for value in values)
    return struct.pack(">H", len(values)) + b"".join(packed)


@fuzzed
@given(
    st.lists(st.sampled_from([TLS_REQUEST, GSS_REQUEST]), max_size=2),
    st.lists(st.builds(message, st.sampled_from([b"Q", b"D", b"d", b"S"]), BLOBS), min_size=1, max_size=4),
)
def test_postgres_messages_are_cut_where_they_were_joined(requests, messages):
    start = message(b"", struct.pack(">i", 3 << 16) + b"user\0me\0\0")
    assert_cut_into([*requests, start, *messages], lambda: pgwire.Messages(from_a_client=True))
    assert_cut_into(messages, pgwire.Messages)


@fuzzed
@given(LINES, LINES, st.lists(st.none() | BLOBS, max_size=4), st.integers(0, 4))
def test_parameters_and_columns(portal, statement, values, formats):
    bind = b"%s\0%s\0%s%s\0\0" % (portal, statement, struct.pack(">H", formats) + b"\0\1" * formats, fields(values))
    assert pgwire.bound(message(b"B", bind)) == (portal, statement, values)
    assert pgwire.columns_in(message(b"D", fields(values))) == values


@pytest.mark.parametrize(
    ("parser", "large"),
    [
        (resp.Frames, lambda: blob(LARGE)),
        (resp.Frames, lambda: several(b"*", [blob(b"\r\n")] * 100_000)),
        (pgwire.Messages, lambda: message(b"D", fields([LARGE]))),
    ],
)
def test_large_messages_in_small_pieces(parser, large):
    stream, feed = large() * 2, parser().feed
    assert [each for at in range(0, len(stream), 997) for each in feed(stream[at : at + 997])] == [large()] * 2


@fuzzed
@given(st.lists(st.sampled_from([*(bytes([byte]) for byte in b"*$%|>-+:=01\"' \\\0\xff"), b"\r\n"])).map(b"".join))
def test_nonsense_raises_only_what_ends_a_connection(stream):
    try:
        list(map(resp.command_in, resp.Frames(from_a_client=True).feed(stream)))
        pgwire.Messages(from_a_client=True).feed(stream)
    except (ValueError, IndexError):
        pass
