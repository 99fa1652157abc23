"""Locust's web UI on loopback, fed in batches from the records that reach the master."""

import sys
import time
from typing import Any

import numpy as np
from flask import request
from locust.env import Environment
from locust.stats import StatsEntry, bucket_response_time

from harness.base.errors import BadInput
from harness.model.kinds import OPS
from harness.results.records import DAMAGED
from harness.results.spool import OPERATION_ROW
from harness.servers.embedded import free_port


class WebView:
    def __init__(self, environment: Environment, port: int) -> None:
        try:
            self.port = free_port(port)
        except OSError as error:
            raise BadInput(f"--web-port {port}: {error.strerror}") from None
        self._stats = environment.stats
        self._sampled = 0, 0
        del sys.argv[1:]  # the UI would parse them as Locust's own
        app = environment.create_web_ui("127.0.0.1", self.port).app
        assert app
        app.before_request(_only_watch)

    def add_operations(self, records: bytes) -> None:
        rows = np.frombuffer(records, OPERATION_ROW)
        for code, name in enumerate(OPS):
            mine = rows[rows["op"] == code]
            milliseconds = (mine["end_ns"] - mine["due_ns"]) / 1e6
            batch = self._batch(name, "operation", len(mine), int((mine["outcome"] >= DAMAGED).sum()))
            if len(mine):
                batch.total_response_time = float(milliseconds.sum())  # type: ignore[assignment]
                batch.min_response_time, batch.max_response_time = milliseconds.min().item(), milliseconds.max().item()
                for value, count in zip(*np.unique(milliseconds.round(), return_counts=True), strict=True):
                    batch.response_times[bucket_response_time(int(value))] += int(count)
                self._stats.get(name, "operation").extend(batch)
                self._stats.total.extend(batch)

    def show_samples(self, samples: int, behind: int) -> None:
        """A row of its own, outside the totals: its failures are the entries found behind the database."""
        if samples > self._sampled[0]:
            name = "cache entries looked at (fails = behind the database)"
            batch = self._batch(name, "sampler", samples - self._sampled[0], behind - self._sampled[1])
            batch.num_none_requests = batch.num_requests
            self._stats.get(name, "sampler").extend(batch)
        self._sampled = samples, behind

    def _batch(self, name: str, kind: str, requests: int, failures: int) -> StatsEntry:
        batch, now = StatsEntry(self._stats, name, kind), time.time()
        batch.num_requests, batch.num_failures, batch.last_request_timestamp = requests, failures, now
        batch.num_reqs_per_sec[int(now)], batch.num_fail_per_sec[int(now)] = requests, failures
        return batch


def _only_watch() -> Any:
    """The UI's buttons would change the load behind the verifier's back."""
    if request.method != "GET" or request.path in ("/stop", "/stats/reset"):
        return {"success": False, "message": "This view only watches. Press Ctrl-C in the terminal to stop."}, 403
    return None
