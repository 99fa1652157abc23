"""A service that is already running, and is known only by its URLs."""

import json
import os
import signal
import subprocess
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from services import service
from support import bench, stalebench, start_long_run, wait_until

TOKEN = "s3cret-t0ken/+="
WITH_TOKEN = {"env": os.environ | {"SHOP_TOKEN": TOKEN}}
OLD = {"1": 9.99, "2": "12.50", "a b": 3}
SETTINGS = {"rate": 200, "duration": "1s"}


class Handler(BaseHTTPRequestHandler):
    """HTTP/1.0, whose answers end with the connection."""

    def do_GET(self):
        shop = self.server
        value, ends = shop.cache.get(self.key, (None, 0))
        if time.monotonic() > ends:
            value, _ = shop.cache[self.key] = shop.rows[self.key], time.monotonic() + shop.ttl
        self.answer(200 if self.headers["Authorization"] == f"Bearer {shop.token}" else 401, value)

    def do_PUT(self):
        shop, price = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))["price"]
        if shop.hangs and self.key == "2" and price not in OLD.values():
            shop.hangs.wait()
        shop.writing[self.key] += 1
        shop.most_at_once = max(shop.most_at_once, shop.writing[self.key])
        time.sleep(0.02)
        shop.rows[self.key] = price
        shop.writing[self.key] -= 1
        self.answer(
            500 if shop.fails and price not in OLD.values() and self.key != "1" and price % 3 == 0 else 200, price
        )

    @property
    def key(self):
        return self.path.removeprefix("/items/").replace("%20", " ")

    def answer(self, status, price):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(
            json.dumps(
                {
                    "data": {"price": price, "stock": 7, "euros": float(price) / 100},
                    "you": self.headers["Authorization"],
                }
            ).encode()
        )

    def log_message(self, *_):
        pass


class Shop(ThreadingHTTPServer):
    request_queue_size = 100
    ttl = fails = hangs = most_at_once = 0
    token = TOKEN

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.rows, self.cache, self.writing = dict(OLD), {}, Counter()

    def handle_error(self, *_):
        pass  # a worker that is ended hangs up


@pytest.fixture
def shop(tmp_path):
    with Shop() as shop:
        threading.Thread(target=shop.serve_forever, daemon=True).start()
        shop.file = file_for(tmp_path, f"http://127.0.0.1:{shop.server_port}")
        yield shop
        shop.shutdown()


def file_for(folder, url, value="data.price"):
    request = {"path": "/items/{key}", "headers": {"Authorization": "Bearer $SHOP_TOKEN"}}
    requests = {"read": request | {"value": value}, "write": request | {"json": {"price": "{value}"}}}
    return str(service(folder, setup=None, start=None, truth=None, urls=[url], keys=list(OLD), **requests))


def leaks(result):
    stored = b"".join(path.read_bytes() for path in result.folder.rglob("*") if path.is_file())
    return b"s3cret" in stored + result.output.encode()


def test_failed_writes_accuse_nobody_and_the_old_values_come_back(shop, tmp_path):
    shop.fails = True
    result = bench(tmp_path, [shop.file], SETTINGS | {"timeout": "1s"}, **WITH_TOKEN)
    summary = result["shop"]
    assert result.output.startswith("This overwrites 3 rows of shop")
    assert (
        summary["stale"]["reads"]
        == summary["violations"]["wrong_value"]
        == summary["violations"]["monotonic_reads"]
        == 0
    )
    assert summary["ops"]["writes"] > 5 and summary["ops"]["errors"] > 2 and "answered 500" in result.output
    assert (shop.rows, shop.most_at_once) == (OLD, 1)
    assert not leaks(result)


def test_a_cache_with_only_a_ttl(shop, tmp_path):
    shop.ttl = 0.4
    summary = bench(tmp_path, [shop.file], SETTINGS | {"timeout": "1s"}, **WITH_TOKEN)["shop"]
    assert summary["stale"]["rate"] > 0.5 and summary["stale"]["causes"]["unknown"] == summary["stale"]["reads"]
    assert {summary["hit_ratio"], *summary["load"].values(), *summary["memory"].values()} == {None}
    assert {episode["key"] for episode in summary["worst"]} == {"key 1", "key 2", "key a b"}


def test_the_old_values_come_back_after_ctrl_c(shop, tmp_path):
    command = start_long_run(tmp_path / "out", [shop.file], {"rate": 200, "timeout": "500ms"}, **WITH_TOKEN)
    wait_until(lambda: all(shop.rows[key] != OLD[key] for key in OLD))
    saved = json.loads(next((tmp_path / "out").glob("*/old-values.json")).read_text())
    assert {key: row["value"] for key, row in saved.items()} == OLD
    command.send_signal(signal.SIGINT)
    command.communicate()
    assert (command.returncode, shop.rows) == (130, OLD)


@pytest.mark.parametrize("value", ["data.stock", "data.euros"])
def test_a_value_that_is_not_the_written_one_damages_no_row(shop, tmp_path, value):
    file = file_for(tmp_path, f"http://127.0.0.1:{shop.server_port}", value)
    result = bench(tmp_path, [file], SETTINGS | {"ttl": "100ms", "timeout": "100ms"}, valid=False, **WITH_TOKEN)
    assert (result.code, shop.rows) == (2, OLD)
    assert "It shows at data.price" in result.output and not leaks(result)


def test_a_row_whose_write_was_never_answered_is_named(shop, tmp_path):
    shop.hangs = threading.Event()
    result = bench(tmp_path, [shop.file], SETTINGS | {"timeout": "300ms"}, valid=False, **WITH_TOKEN)
    shop.hangs.set()
    assert result.code == 3 and "may yet overwrite: 2" in result.output


def test_a_refused_token_is_not_shown(shop, tmp_path):
    shop.token = "another"
    result = bench(tmp_path, [shop.file], SETTINGS, valid=False, **WITH_TOKEN)
    assert (result.code, shop.most_at_once) == (2, 0)
    assert "answered 401" in result.output and not leaks(result)


def test_another_host_needs_confirmation(tmp_path):
    file = file_for(tmp_path, "http://shop.invalid")
    done = stalebench("run", "-s", file, "-c", "quiet", cwd=tmp_path, stdin=subprocess.DEVNULL, **WITH_TOKEN)
    assert done.returncode == 2 and "add --yes" in done.stderr and not (tmp_path / "results").exists()
