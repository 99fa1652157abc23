"""Carries connections from a test's network namespace to the servers on loopback, through Unix sockets."""

import asyncio
import sys


async def pipe(reader, writer):
    while data := await reader.read(65536):
        writer.write(data)
    writer.close()


def relay(opener):
    async def handle(reader, writer):
        far_reader, far_writer = await opener()
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer), return_exceptions=True)

    return handle


async def main(side, folder, *ports):
    for port in ports:
        path = f"{folder}/{port}"
        if side == "outside":
            await asyncio.start_unix_server(relay(lambda p=port: asyncio.open_connection("127.0.0.1", p)), path)
        else:
            await asyncio.start_server(relay(lambda p=path: asyncio.open_unix_connection(p)), "10.99.0.1", port)
    print(flush=True)
    await asyncio.Event().wait()


asyncio.run(main(*sys.argv[1:]))
