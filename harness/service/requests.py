"""A service's read and write as bytes, and what its answers say."""

import json
import os
import re
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from functools import lru_cache
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import jmespath

from harness.catalog.service_file import KEY, VALUE, Request, ServiceFile, expanded, expanded_path
from harness.servers.addresses import keep_secret, redact
from harness.service.http import Client, Response
from harness.service.rows import Rows

Cookies = dict[str, tuple[str, float]]  # a user's: each value, and when it ends
_PLACEHOLDER = re.compile(r"\{key\}|\{value\}")
_DOTTED = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", re.ASCII)
_NO_SECRET = ("accept", "accept-language", "content-type", "host", "user-agent")
_IN_A_PATH = "/?&=:@!$'()*+,;%{}[]"
_SHOWN = 300  # characters of a body


class BadAnswer(Exception):
    def __init__(self, what: str, response: Response) -> None:
        self.status = response.status
        target = "".join(f" to {place}" for place in response.headers("location"))
        body = " ".join(redact(response.body[:100_000].decode(errors="replace")).split())
        shown = "".join(char for char in body[:_SHOWN] if char.isprintable())
        super().__init__(redact(f"{what}{target}: {shown or 'no body'}") + ("..." if len(body) > _SHOWN else ""))


def advice_on_a_write(error: Exception) -> str:
    is_refused = isinstance(error, BadAnswer) and error.status in (400, 422)
    return "\n  If it takes only smaller numbers, set values_from." if is_refused else ""


class Caller:
    """Reads and writes on one node. They raise BadAnswer, or OSError if there is none."""

    def __init__(self, file: ServiceFile, rows: Rows, url: str) -> None:
        self.client, self._file, self._rows = Client(url), file, rows
        self._reading, self._writing = _Template(file.read, url, rows), _Template(file.write, url, rows)
        self._read_request = lru_cache(maxsize=100_000)(self._reading.fill)
        self._find = _finder(file.read.value)

    async def read(self, item: int, cookies: Cookies, whole: list[Any] | None = None) -> Any:
        """The value as the service gave it; None only where the column is null. `whole` gets the whole answer."""
        request = self._read_request(item)
        response = await self.client.send(_with(cookies, request) if cookies else request)
        if not 200 <= response.status < 300 or b"ookie:" in response.head:
            self._look_at(response, self._reading, item, cookies)
        try:
            value = self._find(content := json.loads(response.body))
        except (ValueError, RecursionError):
            raise BadAnswer(f"{self._reading.line(item)} answered with something other than JSON", response) from None
        if (value is None and self._rows.first_values[item] != "None") or type(value) in (list, dict):
            found = "nothing" if value is None else "no single number"
            where = f"the answer to {self._reading.line(item)}"
            raise BadAnswer(f"read.value, {self._file.read.value}, finds {found} in {where}", response)
        if whole is not None:
            whole.append(content)
        return value

    async def write(self, item: int, value: Any, cookies: Cookies) -> int:
        """Returns the status."""
        response = await self.client.send(_with(cookies, self._writing.fill(item, value)))
        self._look_at(response, self._writing, item, cookies)
        return response.status

    def _look_at(self, response: Response, template: "_Template", item: int, cookies: Cookies) -> None:
        if b"ookie:" in response.head:
            cookies.update(map(_cookie, response.headers("set-cookie")))
        if not 200 <= response.status < 300:
            raise BadAnswer(f"{template.line(item)} answered {response.status}", response)


class _Template:
    def __init__(self, request: Request, url: str, rows: Rows) -> None:
        parts, self._request, self._rows = urlsplit(url), request, rows
        self._path = quote(parts.path.rstrip("/") + expanded_path(request.path, _secret_in_a_path), _IN_A_PATH)
        headers = {"host": parts.netloc, "accept": "application/json", "user-agent": "stalebench"}
        if request.form or request.body is not None:
            headers["content-type"] = "application/x-www-form-urlencoded" if request.form else "application/json"
        for name, text in request.headers.items():
            headers[name.lower()] = value = expanded(text, os.environ).strip()
            if name.lower() not in _NO_SECRET:
                for variable in re.findall(r"\$\{?(\w+)", text):
                    _hide(os.environ.get(variable, ""))
                keep_secret(*(part for part in (value, *re.split(r"[\s;=]+", value)) if len(part) >= 8))
        self._headers = "".join(f"{name.title()}: {value}\r\n" for name, value in headers.items())

    def line(self, item: int) -> str:
        return f"{self._request.method} {_filled(self._path, _escaped(self._rows.keys[item]), VALUE)}"

    def fill(self, item: int, value: Any = None) -> bytes:
        request, key, body = self._request, self._rows.keys[item], b""
        if request.form:
            body = urlencode({name: _filled(text, key, value) for name, text in request.form.items()}).encode()
        elif request.body is not None:
            body = json.dumps(self._json(request.body, key, value)).encode()
        head = _filled(f"{request.method} {self._path} HTTP/1.1\r\n{self._headers}", _escaped(key), quote(str(value)))
        length = f"Content-Length: {len(body)}\r\n" if body or request.method != "GET" else ""
        return f"{head}{length}\r\n".encode() + body

    def _json(self, content: Any, key: str, value: Any) -> Any:
        if isinstance(content, dict):
            return {_filled(name, key, value): self._json(part, key, value) for name, part in content.items()}
        if isinstance(content, list):
            return [self._json(part, key, value) for part in content]
        if content == KEY and self._rows.are_numbers:
            return int(key)
        return value if content == VALUE else _filled(content, key, value) if isinstance(content, str) else content


def _hide(variable: str) -> None:
    if len(variable) >= 4:  # a shorter one would garble messages
        keep_secret(variable)


def _secret_in_a_path(variable: str) -> str:
    _hide(variable)
    return quote(variable, safe="")


def _filled(text: str, key: str, value: Any) -> str:
    return _PLACEHOLDER.sub(lambda match: key if match[0] == KEY else str(value), text)


def _escaped(key: str) -> str:
    return key.replace(".", "%2E") if key in (".", "..") else quote(key, safe="")


def _finder(expression: str) -> Callable[[Any], Any]:
    """JMESPath takes longer than all the rest of a read, and most expressions are only names."""
    if not _DOTTED.fullmatch(expression):
        return jmespath.compile(expression).search
    names = expression.split(".")

    def follow(content: Any) -> Any:
        for name in names:
            content = content.get(name) if type(content) is dict else None
        return content

    return follow


def _cookie(header: str) -> tuple[str, tuple[str, float]]:
    (name, _, value), *rest = (part.strip().partition("=") for part in header.split(";"))
    attributes, ends = {attribute.lower(): text for attribute, _, text in rest}, float("inf")
    try:
        if "max-age" in attributes:
            ends = time.time() + int(attributes["max-age"])
        elif "expires" in attributes:
            ends = parsedate_to_datetime(attributes["expires"]).timestamp()
    except ValueError:
        pass  # a browser ignores such an attribute too
    return name, (value, ends)


def _with(cookies: Cookies, request: bytes) -> bytes:
    """A service may keep its users' own writes visible through a cookie."""
    pairs = "; ".join(f"{name}={value}" for name, (value, ends) in cookies.items() if ends > time.time())
    if not pairs:
        return request
    head, _, body = request.partition(b"\r\n\r\n")
    before, _, given = head.partition(b"\r\nCookie: ")
    return b"%b\r\nCookie: %b%b\r\n\r\n%b" % (before, pairs.encode("latin-1"), given and b"; " + given, body)
