"""Real proxies on a loop of their own, with a tap that notes what it is told."""

import asyncio
import contextlib
import threading
from collections import Counter
from random import Random

import uvloop
from support import wait_until

from harness.proxy.ports import Ports


class NotingTap:
    """With `holds`, it keeps half of all calls and answers for a random moment."""

    def __init__(self, holds=False):
        self.calls, self.messages, self.ends = [], [], Counter()
        self.fails = lambda flight: False  # asked before a call is sent, and again once it is answered
        self._holds, self._random = holds, Random(1)

    def asked(self, flight):
        self.calls.append(flight)
        self._decide(flight, flight.send)

    def answered(self, flight):
        self.ends[flight] += 1
        if flight.is_message:
            self.messages.append(flight)
        self._decide(flight, flight.hand_over)

    def lost(self, flight):
        self.ends[flight] += 1

    def _decide(self, flight, go_on):
        act = flight.fail if self.fails(flight) else go_on
        if self._holds and self._random.random() < 0.5:
            asyncio.get_running_loop().call_later(self._random.choice([0, 0.001, 0.003]), act)
        else:
            act()


@contextlib.contextmanager
def proxy(kind, url, tap):
    """Yields its URL. Afterwards every connection must end by itself, and every call must have ended once."""
    loop, ports, errors, links = uvloop.new_event_loop(), Ports(0, tap), [], set()
    loop.set_exception_handler(lambda _, context: errors.append(context))
    ports.links = links
    own_url = loop.run_until_complete(ports.listen(kind, url))
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield own_url
        wait_until(lambda: all(link._server_has_gone and link._client.is_closing() for link in list(links)), 10)
    finally:
        loop.call_soon_threadsafe(ports.close)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
    assert not errors
    assert {tap.ends[flight] for flight in tap.calls} <= {1}


def received(connection):
    """All that comes until the other side hangs up."""
    with contextlib.suppress(ConnectionResetError):
        return b"".join(iter(lambda: connection.recv(65536), b""))
    return b""
