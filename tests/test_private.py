"""What the harness takes from libraries beyond their documented interface. A failure names what has changed."""

import ast
import asyncio
import ctypes
import inspect
import re
import socket
import subprocess
import sys
import textwrap
from collections import defaultdict
from contextlib import closing
from contextvars import Context, ContextVar
from typing import Generic, TypeVar, get_args

import asyncpg
import psycopg2
import pytest
import redis.asyncio
import uvloop
from support import ROOT

TESTED_HERE = {"_writer", "_log_traceback", "_ready", "_run", "_transport", "_psycopg", "_leave_task", "_enter_task"}
DOCUMENTED = {
    "_exit",
    "_getframe",
    "_current_frames",
    "_fields",
    "_asdict",
    "_replace",
    "_make",
}  # despite the underscore
each_loop = pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])


def test_each_private_attribute_has_one_place_and_a_test():
    used, defined = [], defaultdict(set)
    for path in [*(ROOT / "harness").rglob("*.py"), *(ROOT / "strategies").rglob("*.py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            match node:
                case ast.Attribute(attr=name, ctx=ast.Load()):
                    used.append((name, path))
                case ast.Attribute(attr=name) | ast.Name(id=name, ctx=ast.Store()):
                    defined[path.parent].add(name)
                case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
                    defined[path.parent].add(name)
    places = defaultdict(set)
    for name, path in used:
        if name.startswith("_") and not name.endswith("__") and name not in defined[path.parent] | DOCUMENTED:
            places[name].add(path)
    assert places
    assert {name: paths for name, paths in places.items() if name not in TESTED_HERE or len(paths) > 1} == {}


class TestAsyncio:
    @each_loop
    def test_log_traceback_is_set_while_nobody_has_collected_an_error(self, run):
        async def fail():
            raise LookupError

        async def main():
            failed, fine, cancelled = map(asyncio.Task, (fail(), asyncio.sleep(0), asyncio.sleep(60)))
            await asyncio.sleep(0)
            cancelled.cancel()
            await asyncio.wait([failed, fine, cancelled])
            assert [task._log_traceback for task in (failed, fine, cancelled)] == [True, False, False]
            failed.exception()
            assert not failed._log_traceback

        run(main())

    def test_ready_holds_what_could_run_now_and_no_timer(self):
        async def main():
            loop = asyncio.get_running_loop()
            loop.call_later(60, print)
            assert not loop._ready
            waiting = asyncio.create_task(asyncio.Event().wait())
            assert loop._ready
            await asyncio.sleep(0)
            assert not loop._ready
            waiting.cancel()

        asyncio.run(main())

    def test_a_task_can_step_aside_and_run_another_itself(self):
        async def name():
            return asyncio.current_task().get_name()

        async def main():
            loop, ours = asyncio.get_running_loop(), asyncio.current_task()
            other = asyncio.create_task(name(), name="the other")
            asyncio.tasks._leave_task(loop, ours)
            loop._ready.pop()._run()
            asyncio.tasks._enter_task(loop, ours)
            assert (other.result(), asyncio.current_task()) == ("the other", ours)

        asyncio.run(main())

    def test_run_calls_an_unscheduled_timer_at_once_in_its_context(self):
        variable, seen = ContextVar("variable"), []
        context = Context()
        context.run(variable.set, "its own")
        with closing(asyncio.SelectorEventLoop()) as loop:
            asyncio.TimerHandle(60, lambda word: seen.append((word, variable.get())), ["fired"], loop, context)._run()
        assert seen == [("fired", "its own")]


def test_orig_bases_keeps_the_type_that_a_request_is_answered_with():
    class Request(Generic[TypeVar("Answer")]):
        pass

    class Count(Request[int]):
        pass

    assert get_args(Count.__orig_bases__[0]) == (int,)


class TestRedisPy:
    @each_loop
    def test_the_transport_of_writer_can_be_taken_over_after_the_handshake(self, addresses, run):
        async def main():
            reply = asyncio.get_running_loop().create_future()

            class Listener(asyncio.Protocol):
                data_received = staticmethod(reply.set_result)

            connection = redis.asyncio.ConnectionPool.from_url(addresses.redis, protocol=2).make_connection()
            await connection.connect()
            connection._writer.transport.set_protocol(Listener())
            connection._writer.transport.write(b"PING\r\n")
            assert await asyncio.wait_for(reply, 60) == b"+PONG\r\n"
            await connection.disconnect(nowait=True)

        run(main())

    def test_the_callers_that_seam_exits_excuses_still_read_the_pool_and_pubsub_does_too(self):
        callers = set()

        class Watching(redis.asyncio.Redis):
            def __getattribute__(self, name):
                if name == "connection_pool":
                    frame = inspect.currentframe().f_back
                    callers.add((frame.f_globals["__name__"], frame.f_code.co_name))
                return super().__getattribute__(name)

        client = Watching()
        repr(client), client.get_encoder(), client.register_script("return 1"), client.pubsub()
        methods = {name for module, name in callers if module == redis.asyncio.Redis.__module__}
        assert methods == {"__init__", "__repr__", "get_encoder", "pubsub"}
        assert {module for module, _ in callers} == {redis.asyncio.Redis.__module__, "redis.commands.core"}

    @pytest.mark.parametrize("module", ["redis.commands.core", "redis.commands.helpers", "redis.asyncio.lock"])
    def test_the_modules_that_seam_exits_excuses_take_no_connection_from_the_pool(self, module):
        source = inspect.getsource(sys.modules[module])
        taken = set(re.findall(r"\.connection_pool\.(\w+)", source))
        assert ".connection_pool" in source
        assert taken <= {"get_encoder", "connection_kwargs", "get_protocol"}

    def test_a_pipeline_has_the_parts_that_seam_cache_drives(self):
        pipeline = redis.asyncio.Redis().pipeline().mget([]).dump("key")
        assert [args for args, _ in pipeline.command_stack] == [("MGET",), ("DUMP", "key")]
        (_, without_keys), (_, binary) = pipeline.command_stack
        assert without_keys[redis.client.EMPTY_RESPONSE] == []
        assert redis.client.NEVER_DECODE in binary
        assert (pipeline.is_transaction, pipeline.explicit_transaction, pipeline.watching) == (True, False, False)
        assert (pipeline.scripts, pipeline.connection) == (set(), None)
        with pytest.raises(redis.ResponseError, match=r"Command # 2 \(DUMP key\)"):
            pipeline.raise_first_error(pipeline.command_stack, [[], redis.ResponseError("no")])


class TestPostgresDrivers:
    @each_loop
    def test_transport_gives_the_socket_of_an_asyncpg_connection(self, addresses, run):
        async def main():
            connection = await asyncpg.connect(addresses.postgres)
            link = connection._transport.get_extra_info("socket")
            link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            assert link.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
            assert link.getsockname()[1] == await connection.fetchval("SELECT inet_client_port()")
            await connection.close()

        run(main())

    def test_psycopg_leads_to_the_libpq_and_openssl_of_psycopg2s_connections(self, addresses):
        library = ctypes.CDLL(psycopg2._psycopg.__file__)
        with closing(psycopg2.connect(addresses.postgres)) as connection:
            assert library.PQbackendPID(ctypes.c_void_p(connection.pgconn_ptr)) == connection.info.backend_pid
        assert all(hasattr(library, name) for name in ("PQsslStruct", "SSL_get0_peer_certificate", "i2d_X509"))


LOCUST_ON_LOOPBACK = """
import locust.runners as runners
import gevent
from locust import User, task
from locust.env import Environment

class Session(User):
    @task
    def wait(self):
        gevent.sleep(60)

class Master(runners.MasterRunner):
    dealt = 0
    def start(self, *_, **__):
        self.dealt += 1

class Worker(runners.WorkerRunner):
    @property
    def user_classes_count(self):
        return {"Ours": self.user_count}

def until(condition):
    while not condition():
        gevent.sleep(0.005)

def join():
    environment = Environment(user_classes=[Session])
    environment.runner = Worker(environment, "127.0.0.1", master.server.port)
    until(lambda: environment.runner.client_id in master.clients)
    return environment.runner

environment = Environment(user_classes=[Session])
master = environment.runner = Master(environment, "127.0.0.1", 0)
"""


class TestLocust:
    """In a process of its own, since importing Locust patches the standard library."""

    @staticmethod
    def printed_by(script):
        command = [sys.executable, "-c", LOCUST_ON_LOOPBACK + textwrap.dedent(script)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    def test_the_master_deals_a_lost_workers_users_out_through_start_and_forgets_a_deleted_one(self):
        script = """
            lost = join()
            lost.greenlet.kill()
            other = join()
            other.spawning_complete(0)
            until(lambda: master.clients.running)
            master.update_state(runners.STATE_RUNNING)
            print(master.dealt)
            master.clients[lost.client_id].state = runners.STATE_MISSING
            master.clients[lost.client_id].heartbeat = runners.HEARTBEAT_DEAD_INTERNAL
            until(lambda: lost.client_id not in master.clients)
            print(master.dealt, master.worker_count)
            del master.clients[other.client_id]
            master.stop(send_stop_to_client=False)
            print(master.worker_count)
        """
        assert self.printed_by(script) == ["0", "1 1", "0"]

    def test_heartbeat_liveness_is_read_when_a_worker_joins(self):
        script = """
            runners.HEARTBEAT_LIVENESS = 1000
            print(master.clients[join().client_id].heartbeat > 900)
        """
        assert self.printed_by(script) == ["True"]

    def test_a_worker_spawns_by_itself_and_reports_through_user_classes_count(self):
        script = """
            worker, report = join(), {}
            worker.spawn_users({"Session": 3})
            worker.spawning_complete(3)
            until(lambda: master.user_count)
            print(master.reported_user_classes_count["Ours"])
            worker.environment.events.report_to_master.fire(client_id=worker.client_id, data=report)
            print(report["user_classes_count"])
        """
        assert self.printed_by(script) == ["3", "{'Ours': 3}"]

    def test_statistics_can_be_filled_in_batches_as_load_web_does(self):
        script = """
            from locust.stats import StatsEntry, bucket_response_time
            batch = StatsEntry(environment.stats, "read", "operation")
            batch.num_requests, batch.num_failures, batch.total_response_time = 4, 1, 480
            batch.min_response_time = batch.max_response_time = 120
            batch.response_times[bucket_response_time(120)] += 4
            (total := environment.stats.total).extend(batch)
            print(total.fail_ratio, total.avg_response_time, total.get_response_time_percentile(0.5))
        """
        assert self.printed_by(script) == ["0.25 120.0 120"]
