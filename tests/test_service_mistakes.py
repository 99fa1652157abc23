"""Mistakes in a service or its file get a plain answer before any load."""

import json

import pytest
import uvloop
from services import SHOP, service
from support import bench, stalebench

from harness.base.errors import BadInput
from harness.catalog import plan, services
from harness.model.layout import new_run_name
from harness.service.deployment import Deployment
from harness.service.requests import Caller
from harness.service.rows import BASE, Rows
from harness.workload.schema import Workload

READ = {"path": "/items/{key}", "value": "data.price"}
RECREATE = "SELECT pg_advisory_xact_lock(1); DROP TABLE items; CREATE TABLE items AS SELECT 1 AS id, 100 AS price"
TRUTH = {"table": "items", "key": "id", "column": "price"}


@pytest.fixture
def deploy(servers, supervisor):
    def deploy(file, then=None):
        name = new_run_name()
        deployment = Deployment(
            services.load(file), Workload(keys=1), servers.addresses, name, supervisor.private / name
        )

        async def prepare():
            try:
                prepared = await deployment.prepare(writes=100)
                return await then(deployment.database, prepared) if then else prepared
            finally:
                await deployment.remove()

        return uvloop.run(prepare())

    return deploy


def sql(*statements):
    """A command that runs these on the service's database."""
    program = "import os, sys, psycopg2; c = psycopg2.connect(os.environ['DATABASE_URL']); "
    program += "c.cursor().execute(os.environ['SQL']); c.commit()"
    return {"setup": f'{SHOP.split()[0]} -c "{program}"', "env": {"SQL": "; ".join(statements)}}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"setup": "echo first; echo no module >&2; exit 4"}, "setup ended with exit code 4.*first.*no module"),
        ({"setup": "true"}, "setup made no table.*DATABASE_URL"),
        ({"start": "echo bad flag; exit 2"}, "start ended with exit code 2.*bad flag"),
        ({"start": "sleep 60", "ready_within": "1s"}, r"did not open \$PORT"),
        ({"start": f"PORT=0 {SHOP}", "ready_within": "4s"}, r"did not open \$PORT.*it listens on 127.0.0.1:"),
        ({"read": READ | {"path": "/item/{key}"}}, "GET /item/1 answered 404: no such item"),
        ({"read": READ | {"value": "data.cost"}}, 'data.cost, finds nothing .* {"data": {"price": 100}}'),
        ({"read": READ | {"value": "length(data)"}}, "returned 1, and truth.column has 100"),
        ({"write": {"path": "/items/{key}", "json": {"cost": "{value}"}}}, "PUT /items/1 answered 500: KeyError"),
        ({"env": {"MISTAKE": "no_update"}}, "should have set items.price .* did not change it"),
        ({"start": f"{sql()['setup']}; {SHOP}", "env": {"SQL": RECREATE}}, "start recreates"),
        ({"env": {"CACHING": "in_memory"}}, "ignores REDIS_URL"),
        ({"truth": TRUTH | {"table": "item"}}, "no table item; did you mean items"),
        ({"truth": TRUTH | {"column": 'price"; DROP TABLE items; --'}}, "items has no column"),
        (sql("CREATE TABLE items (id int, price int)"), "has no rows"),
        (sql("CREATE TABLE items AS SELECT 1 AS id, true AS price"), "of type boolean"),
        (sql("CREATE TABLE items AS SELECT 1 AS id, 1::numeric(4, 2) AS price"), "no room"),
        (sql("CREATE TABLE items AS SELECT 1 AS id, generate_series(1, 2) AS price"), "does not tell the rows"),
    ],
)  # fmt: skip
def test_a_mistake(deploy, tmp_path, changes, words):
    with pytest.raises(BadInput, match=f"(?s){words}"):
        deploy(service(tmp_path, **changes))


def test_nothing_is_written_through_a_service_that_ignores_its_database(deploy, tmp_path):
    elsewhere = 'export DATABASE_URL="$(cat url)" REPLICA_URL="$(cat url)"'
    file = service(tmp_path, setup=f'echo "$DATABASE_URL" > url; {SHOP} setup', start=f"{elsewhere}; {SHOP}")
    with pytest.raises(BadInput, match="ignores DATABASE_URL"):
        deploy(file)


def test_the_command_exits_2_and_keeps_the_output(tmp_path):
    result = bench(tmp_path, [service(tmp_path, start="echo bad flag; exit 2")], valid=False)
    assert (result.code, result["shop"]["valid"], result["shop"]["stale"]["reads"]) == (2, False, None)
    assert "bad flag" in result.output and "Traceback" not in result.output
    assert (result.run_folder("shop") / "output/trial.log").read_text() == "bad flag\n"


def test_odd_names_and_a_narrow_column(deploy, tmp_path):
    table = '"My ""Shop"""."Item; --"'
    setup = sql(
        'CREATE SCHEMA "My ""Shop"""',
        f'CREATE TABLE {table} AS SELECT 1::bigint AS "the {{key}}", 3300::smallint AS "Price %"',
        f'CREATE VIEW items AS SELECT "the {{key}}"::int AS id, "Price %" AS price FROM {table}',
    )
    file = service(tmp_path, truth={"table": 'My "Shop".Item; --', "key": "the {key}", "column": "Price %"}, **setup)

    async def write_as_a_script(database, prepared):
        await database.connection.execute(prepared.table.update, "1", "7")
        return prepared, await database.ledger()

    prepared, ledger = deploy(file, write_as_a_script)
    assert ledger == [("1", "7")]
    assert 3300 < prepared.rows.base < 2**15 - 200
    assert not prepared.trial.loads_are_seen  # it reads a view
    assert prepared.trial.serial.write.queries == 1


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"strat": "x"}, "strat: unknown key; did you mean start"),
        ({"truth": None}, "truth: is required"),
        ({"read": {"path": "/items/1"}}, "read: needs {key}"),
        ({"read": READ | {"path": "/items/{id}"}}, "{id} is unknown"),
        ({"read": READ | {"value": "data..price"}}, "no JMESPath expression"),
        ({"read": READ | {"headers": {"Authorization": "$NO_SUCH_TOKEN"}}}, "NO_SUCH_TOKEN is not set"),
        ({"read": READ | {"headers": "Authorization: Bearer abc"}}, "headers: should hold `name: value` entries$"),
        ({"read": READ | {"path": "/{key}?$select=a&token=$NO_SUCH_TOKEN"}}, "NO_SUCH_TOKEN is not set"),
        ({"write": {"path": "/items/{key}"}}, "write: needs {value}"),
        ({"env": {"DATABASE_URL": "postgresql://localhost/shop"}}, "stalebench sets DATABASE_URL"),
        ({"env": {"CACHING:cacheops": None}}, "'CACHING' should be written like NAME: value"),
        ({"env": {"A": "${NO_SUCH_NAME:-fine} $(pwd)"}}, "only .NAME"),
        ({"write": {"path": "/{key}", "json": '{"price": {value}}'}}, "json: is one text"),
        ({"promises": ["never_stal"]}, "did you mean never_stale"),
        ({"urls": ["http://127.0.0.1:1"]}, "already running"),
        ({"keys": {"from": 1, "to": 10**9}}, "between 1 and 100,000"),
    ],
)
def test_a_bad_file(tmp_path, changes, words):
    with pytest.raises(BadInput, match=words):
        services.load(service(tmp_path, **changes))


def test_what_a_service_cannot_be_given(tmp_path):
    file = str(service(tmp_path))
    with pytest.raises(BadInput, match="no category pages"):
        plan.make([file], ["category_pages"])
    done = stalebench("run", "-s", file, "--redis", "redis://127.0.0.1:1", cwd=tmp_path)
    assert done.returncode == 2 and "private servers" in done.stderr


def test_keys_are_escaped_and_json_keeps_its_types(tmp_path):
    (tmp_path / "typed.yaml").write_text(
        "urls: http://127.0.0.1:1/api/\nkeys: [a]\nread: {path: '/a b/{key}?x={key}'}\n"
        "write: {path: '/{key}', json: {price: {value}, id: '{key}', n: 3, text: '3', on: true, note: 'is {value}'}}"
    )
    key = 'a/b?"é {value}\r\n'

    async def requests():
        caller = Caller(services.load(tmp_path / "typed.yaml").file, Rows([key], False, ["1"], BASE), "http://h/api/")
        return caller._read_request(0), caller._writing.fill(0, 7)

    read, write = uvloop.run(requests())
    escaped = "a%2Fb%3F%22%C3%A9%20%7Bvalue%7D%0D%0A"
    assert read.startswith(f"GET /api/a%20b/{escaped}?x={escaped} HTTP/1.1\r\n".encode())
    body = {"price": 7, "id": key, "n": 3, "text": "3", "on": True, "note": "is 7"}
    assert json.loads(write.partition(b"\r\n\r\n")[2]) == body
