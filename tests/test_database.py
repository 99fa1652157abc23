"""What a strategy gets from PostgreSQL: values, and the news that a write was aborted."""

import asyncio
import contextlib
import zlib

import asyncpg
import pytest

from harness import RolledBack
from harness.catalog import plan
from harness.model import tables, values
from harness.model.kinds import NONE
from harness.model.layout import Layout, new_run_name, page_item
from harness.seam.node import Connections, Node
from harness.seam.operations import Read, Write
from harness.servers import postgres

FAILING = """
CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {}; RETURN NULL; END $$;
CREATE CONSTRAINT TRIGGER fail AFTER UPDATE ON products INITIALLY {} FOR EACH ROW EXECUTE FUNCTION fail();
"""


def with_node(addresses, test, *sets):
    async def run():
        (planned,) = plan.make(["no_cache"], ["quiet"], ["keys=40", *sets]).runs
        layout = Layout(new_run_name(), planned.workload)
        connections = Connections(addresses, layout.name, 3)
        connection = await postgres.connect(addresses.postgres, layout.name)
        try:
            await postgres.create_schema(connection, layout)
            await test(Node(planned.spec, planned.workload, layout, connections, "test"))
        finally:
            await connections.close()
            await postgres.remove_run(connection, layout.name)
            await connection.close()

    asyncio.run(run())


async def commit(change):
    await change.commit()


async def transact(change, *statements):
    async with change.transaction() as sql:
        for statement in statements:
            await sql.execute(statement)


async def assert_not_committed(change):
    assert (change.commit_ns, change.in_doubt, change.holds_lock) == (NONE, None, False)
    assert not await change.node.db.fetch(tables.FIND_WRITE, change.write_id)


@pytest.mark.parametrize("write", [commit, transact])
@pytest.mark.parametrize("when", ["IMMEDIATE", "DEFERRED"])
def test_an_aborted_write_raises_rolled_back_and_may_be_tried_again(addresses, write, when):
    async def test(node):
        await node.db.execute(FAILING.format("RAISE serialization_failure", when))
        change = Write(node, 0, 1, 0, {})
        with pytest.raises(RolledBack, match="SerializationError"):
            await write(change)
        await assert_not_committed(change)
        await node.db.execute("DROP TRIGGER fail ON products")
        await write(change)
        assert change.has_committed
        assert change.versions[0] == 2

    with_node(addresses, test)


def test_a_failed_statement_rolls_back_whether_or_not_it_is_caught(addresses):
    async def test(node):
        change = Write(node, 0, 1, 0, {})
        with pytest.raises(RolledBack, match="division by zero"):
            await transact(change, "SELECT 1 / 0")
        await assert_not_committed(change)
        with pytest.raises(RolledBack):
            async with change.transaction() as sql:
                with contextlib.suppress(asyncpg.DivisionByZeroError):
                    await sql.execute("SELECT 1 / 0")
        await assert_not_committed(change)

    with_node(addresses, test)


def test_a_deadlock_rolls_back_one_of_two_writes(addresses):
    async def test(node):
        changes, both_locked = [Write(node, product, product + 1, 0, {}) for product in (0, 1)], asyncio.Barrier(2)

        async def cross(change):
            async with change.transaction() as sql:
                await sql.execute("SET LOCAL deadlock_timeout = '20ms'")
                await both_locked.wait()
                await sql.execute("SELECT FROM products WHERE id = $1 FOR UPDATE", 1 - change.item)

        outcomes = await asyncio.gather(*map(cross, changes), return_exceptions=True)
        winner = outcomes.index(None)
        assert isinstance(outcomes[1 - winner], RolledBack)
        assert changes[winner].has_committed
        await assert_not_committed(changes[1 - winner])

    with_node(addresses, test)


@pytest.mark.parametrize("write", [commit, transact])
def test_a_connection_lost_in_the_commit_stays_in_doubt(addresses, write):
    async def test(node):
        die = "PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(5)"
        await node.db.execute(FAILING.format(die, "DEFERRED"))
        change = Write(node, 0, 1, 0, {})
        with pytest.raises(postgres.LOST_CONNECTION):
            await write(change)
        assert change.in_doubt

    with_node(addresses, test)


def test_a_transaction_timeout_is_turned_off(addresses):
    async def timeout():
        connection = await postgres.connect(f"{addresses.postgres}&options=-ctransaction_timeout%3D5s", "pg_catalog")
        try:
            return await connection.fetchval("SHOW transaction_timeout")
        finally:
            await connection.close()

    assert asyncio.run(timeout()) == "0"


@pytest.mark.parametrize("size", [200, 500_000])
def test_values_have_their_size_differ_and_hardly_compress(addresses, size):
    async def test(node):
        products = [await Read(node, item, 0, {}).load() for item in range(40)]
        pages = [await Read(node, page_item(page), 0, {}).load() for page in range(4)]
        assert {len(value) for value in products} == {size}
        assert {len(value) for value in pages} == {size}
        bodies = [value[values.HEADER_SIZE :] for value in products + pages]
        assert len(set(bodies)) == len(bodies)
        for body in bodies[::7]:
            assert body.isascii()
            assert b"sb" not in body  # so `values.find` can see no header in it
            assert len(zlib.compress(body)) >= 0.74 * len(body)

    with_node(addresses, test, f"value_size={size}", "mix={read: 1, page: 1}", "page_size=2")


def test_the_smallest_value_is_its_header_alone(addresses):
    async def test(node):
        products = [await Read(node, item, 0, {}).load() for item in range(40)]
        assert {len(value) for value in products} == {values.HEADER_SIZE}
        assert values.decode(await Read(node, page_item(0), 0, {}).load())[0] == page_item(0)

    with_node(addresses, test, f"value_size={values.HEADER_SIZE}", "mix={read: 1, page: 1}", "page_size=2")
