"""A service's file: its keys, and the checks that need no server."""

import json
import os
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Self
from urllib.parse import quote, urlsplit

import jmespath
from pydantic import BeforeValidator, Field, field_validator, model_validator

from harness.base.units import Count, Duration
from harness.promise import Promise
from harness.workload.schema import Section
from harness.workload.yamlfile import Unquoted

KEY, VALUE = "{key}", "{value}"
GIVEN = ("PORT", "DATABASE_URL", "REPLICA_URL", "REDIS_URL", "KEYS", "TTL_SECONDS")
MAX_LISTED_KEYS = 100_000
_VARIABLE = re.compile(r"\$(?:\$|([A-Za-z_]\w*)|\{([A-Za-z_]\w*)(?::?-([^}]*))?\}|[({])")
_IN_CAPITALS = re.compile(r"\$([A-Z_][A-Z\d_]*\b|\{[A-Z_][A-Z\d_]*\})")
_JSON_SCALAR = re.compile(r"true|false|-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d{1,2})?")
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_OUR_HEADERS = ("content-length", "transfer-encoding", "connection")


def expanded(text: str, variables: Mapping[str, str]) -> str:
    """As in a shell, but `$$` is a dollar sign and a variable that is not set is an error."""

    def value(match: re.Match[str]) -> str:
        if match[0] in ("$(", "${"):
            raise ValueError("only $NAME, ${NAME} and ${NAME:-default} are replaced; write $$ for a dollar sign")
        if match[3] is not None:
            return variables.get(match[2]) or match[3]
        if (name := match[1] or match[2]) and name not in variables:
            raise ValueError(f"the environment variable {name} is not set; write $$ for a dollar sign")
        return variables[name] if name else "$"

    return _VARIABLE.sub(value, text)


def expanded_path(path: str, escape: Callable[[str], str] = str) -> str:
    """Only names in capitals, since some APIs have parameters such as $select."""
    return _IN_CAPITALS.sub(lambda match: escape(expanded(match[0], os.environ)), path)


def _typed(content: Any) -> Any:
    """Without quotes, YAML reads {value} as a mapping."""
    if isinstance(content, dict):
        if content in ({"value": None}, {"key": None}):
            return f"{{{next(iter(content))}}}"
        return {str(name): _typed(part) for name, part in content.items()}
    if isinstance(content, list):
        return list(map(_typed, content))
    if isinstance(content, Unquoted):
        return json.loads(content) if _JSON_SCALAR.fullmatch(content) else str(content)
    return content


def _texts(entries: Any) -> Any:
    """An entry without a value is empty text. No message repeats a value, since it may be a secret."""
    if not isinstance(entries := entries or {}, dict):
        raise ValueError("should hold `name: value` entries")
    texts = {name: _typed(text) if isinstance(text, dict) else text or "" for name, text in entries.items()}
    if not all(isinstance(text, str) for text in texts.values()):
        raise ValueError("each value should be text; quote one that has braces or brackets")
    return texts


def _listed(entries: Any) -> Any:
    return entries if isinstance(entries, list) else [entries] if entries else []


Texts = Annotated[dict[str, str], BeforeValidator(_texts)]
Name = Annotated[str, Field(min_length=1)]


class Request(Section):
    method: str
    path: str
    headers: Texts = {}
    body: Annotated[Any, BeforeValidator(_typed)] = Field(None, alias="json")
    form: Texts = {}

    @field_validator("method")
    @classmethod
    def _a_method(cls, method: str) -> str:
        if not re.fullmatch("[A-Za-z]+", method) or method.upper() in ("HEAD", "CONNECT"):
            raise ValueError(f"should be a method such as GET or PUT, not {method!r:.60}")
        return method.upper()

    @field_validator("path")
    @classmethod
    def _a_path(cls, path: str) -> str:
        if re.match(r"\w+://", path):
            raise ValueError('should have no host; write it like "/items/{key}"')
        for other in set(re.findall(r"\{\w+\}", expanded_path(path, quote))) - {KEY, VALUE}:
            raise ValueError(f"{other} is unknown; write {KEY} where the row's key goes")
        return path if path.startswith("/") else f"/{path}"

    @field_validator("headers")
    @classmethod
    def _headers(cls, headers: dict[str, str]) -> dict[str, str]:
        """No message repeats a value, since it may be a secret."""
        for name, value in headers.items():
            if not _TOKEN.fullmatch(name) or name.lower() in _OUR_HEADERS:
                raise ValueError(
                    f"{re.split('[ :]', name)[0]!r:.40} is no header to give; write them like {{Name: value}}"
                )
            if re.search(r"[\r\n\0]", expanded(value, os.environ).strip()):
                raise ValueError(f"{name} has a line break")
        return headers

    @model_validator(mode="after")
    def _names_its_row(self) -> Self:
        if self.body is not None and self.form:
            raise ValueError("has both json and form")
        if isinstance(self.body, str) and re.match(r'\s*(\{\s*"|\[)', self.body):
            raise ValueError('json: is one text; write it without quotes around it, like {price: "{value}"}')
        if any(map(self.mentions, ("{{key}}", "{{value}}", "${key}", "${value}"))):
            raise ValueError(f"write {KEY} and {VALUE} with single braces, and without a dollar sign")
        if not self.mentions(KEY):
            raise ValueError(f"needs {KEY} in its path, json, form or headers")
        return self

    def mentions(self, placeholder: str) -> bool:
        return placeholder in json.dumps([self.path, self.headers, self.body, self.form])


class ReadRequest(Request):
    method: str = "GET"
    value: str = "@"

    @field_validator("value")
    @classmethod
    def _an_expression(cls, expression: str) -> str:
        try:
            jmespath.compile(expression)
        except ValueError:
            raise ValueError(f"{expression!r:.60} is no JMESPath expression; write it like data.price") from None
        return expression

    @model_validator(mode="after")
    def _writes_nothing(self) -> Self:
        if self.mentions(VALUE):
            raise ValueError(f"a read has no {VALUE} to send")
        return self


class WriteRequest(Request):
    method: str = "PUT"

    @model_validator(mode="after")
    def _has_a_value(self) -> Self:
        if not self.mentions(VALUE):
            raise ValueError(f'needs {VALUE}, the number to store, as in json: {{price: "{VALUE}"}}')
        return self


class Truth(Section):
    table: Name
    key: Name
    column: Name

    @model_validator(mode="after")
    def _two_columns(self) -> Self:
        if self.key == self.column:
            raise ValueError("key and column must be different columns")
        return self


class Declared(Section):
    guarantee: str
    despite: Annotated[list[str], BeforeValidator(_listed)] = []

    @model_validator(mode="before")
    @classmethod
    def _by_name_alone(cls, entry: Any) -> Any:
        return {"guarantee": entry} if isinstance(entry, str) else entry

    @model_validator(mode="after")
    def _is_known(self) -> Self:
        Promise(self.guarantee, self.despite)
        return self


class Span(Section):
    first: Count = Field(alias="from")
    last: Count = Field(alias="to")


def _keys(keys: Any) -> Any:
    if not isinstance(keys, dict):
        return keys
    if keys.keys() != {"from", "to"}:
        raise ValueError("should be a list, or like {from: 1, to: 500}")
    span = Span.model_validate(keys)
    if not 0 <= span.last - span.first < MAX_LISTED_KEYS:
        raise ValueError(f"should hold between 1 and {MAX_LISTED_KEYS:,} keys")
    return list(range(span.first, span.last + 1))


class ServiceFile(Section):
    setup: str = ""
    start: str = ""
    env: Texts = {}
    truth: Truth | None = None
    urls: Annotated[list[str], BeforeValidator(_listed)] = []
    keys: Annotated[list[int | str], BeforeValidator(_typed), BeforeValidator(_keys)] = []
    read: ReadRequest
    write: WriteRequest
    promises: Annotated[list[Declared], BeforeValidator(_listed)] = []
    values_from: Count | None = Field(None, ge=1, lt=2**53)
    ready_within: Duration | None = None
    redis: bool = True

    @field_validator("env")
    @classmethod
    def _can_be_expanded(cls, env: dict[str, str]) -> dict[str, str]:
        known = dict(os.environ) | dict.fromkeys(GIVEN, "")
        for name, text in env.items():
            if name in GIVEN and text not in (f"${name}", f"${{{name}}}"):
                raise ValueError(f"stalebench sets {name}; derive a variable of another name from it")
            if not re.fullmatch(r"[\w.-]+", name) or "\0" in text:
                raise ValueError(
                    f"{re.split('[=:]', name)[0]!r:.40} should be written like NAME: value, with the space"
                )
            known[name] = expanded(text, known)
        return env

    @field_validator("urls")
    @classmethod
    def _plain_urls(cls, urls: list[str]) -> list[str]:
        for place, url in enumerate(urls, 1):
            parts = urlsplit(expanded(url, os.environ))
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or parts.query:
                raise ValueError(f"number {place} should be like http://127.0.0.1:8001")
            if "@" in parts.netloc:
                raise ValueError("a password belongs in headers, and comes from the environment")
        return urls

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        ours = [name for name in ("setup", "start", "truth", "env") if getattr(self, name)]
        if self.urls and ours:
            raise ValueError(f"{ours[0]}: a service with urls is already running, and has only keys beside them")
        if self.urls and not self.keys:
            raise ValueError("keys: is required with urls; these rows will be overwritten")
        if len(set(map(str, self.keys))) < len(self.keys):
            raise ValueError("keys: one is listed twice")
        if self.keys and not self.urls:
            raise ValueError("keys: goes with urls; otherwise the rows of the truth table are the keys")
        for name in () if self.urls else ("start", "setup", "truth"):
            if not getattr(self, name):
                raise ValueError(f"{name}: is required, unless the service is already running and has urls")
        return self
