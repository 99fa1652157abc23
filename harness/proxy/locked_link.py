"""A connection to a Redis that has no password.

It may trust a socket's permissions, a certificate or this machine's address, and a port on loopback would lend those
to every local user. So the proxy asks for a password of its own.
"""

import hiredis

from harness.proxy.link import Connect, Flight, Tap
from harness.proxy.redis_link import RedisLink


class LockedLink(RedisLink):
    def __init__(self, node: int, tap: Tap, connect: Connect, password: str, has_user: bool) -> None:
        super().__init__(node, tap, connect)
        self._password, self._has_user, self._is_locked = password.encode(), has_user, True

    def ask(self, flight: Flight) -> None:
        name, *words = flight.commands[-1]
        if name in ("AUTH", "HELLO") and self._password in words:
            self._is_locked, at = False, words.index(self._password)
            if self._has_user:
                words[at] = b""
            elif name == "HELLO":
                del words[at - 2 : at + 1]  # AUTH, the user and the password
            else:
                self.pass_to_client(b"+OK\r\n")
                return
            flight.request = hiredis.pack_command((name, *words))
        if self._is_locked:
            self.pass_to_client(b"-NOAUTH Authentication required.\r\n")
        else:
            super().ask(flight)
