"""An ordinary locustfile: redis-py with hiredis, and a psycopg pool with prepared statements, under gevent."""

import re
import time

import gevent
import redis
import work
from locust import User, events, task
from psycopg_pool import ConnectionPool

LOAD, UPDATE = (re.sub(r"\$(\d)", r"%(p\1)s", sql.replace("%", "%%")) for sql in (work.LOAD, work.UPDATE))
cache = redis.Redis.from_url(work.REDIS, max_connections=work.USERS)
settings = {"autocommit": True, "prepare_threshold": 0, "options": f"-c search_path={work.SCHEMA}"}
database = ConnectionPool(work.POSTGRES, min_size=work.CONNECTIONS, kwargs=settings, open=True)


class Shopper(User):
    @task
    def operate(self):
        is_write, product, key = work.draw()
        began = time.perf_counter()
        if is_write:
            with database.connection() as connection:
                connection.execute(UPDATE, {"p1": product, "p2": next(work.write_ids)}).fetchone()
            cache.delete(key)
        elif cache.get(key) is None:
            with database.connection() as connection:
                version, _, body = connection.execute(LOAD, {"p1": product}).fetchone()
            cache.set(key, b"%032d" % version + body, px=work.TTL_MS)
        elapsed = (time.perf_counter() - began) * 1000
        events.request.fire(request_type="op", name=str(is_write), response_time=elapsed, response_length=0)


@events.spawning_complete.add_listener
def count_operations(**_):
    def count():
        gevent.sleep(work.WARMUP)
        before, began = environment.stats.total.num_requests, time.monotonic()
        gevent.sleep(work.SECONDS)
        assert not environment.runner.exceptions
        print((environment.stats.total.num_requests - before) / (time.monotonic() - began), flush=True)
        environment.runner.quit()

    gevent.spawn(count)


@events.init.add_listener
def remember(**arguments):
    global environment
    environment = arguments["environment"]
