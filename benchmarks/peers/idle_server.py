"""An HTTP server that does almost nothing: it keeps a number for each path, and counts its requests."""

import asyncio
import socket
import sys

import httptools
import uvloop

ANSWER = b'HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n{"data":%b}'


def answer_with(content):
    return ANSWER % (len(content) + len('{"data":}'), content)


class Http(asyncio.Protocol):
    def connection_made(self, transport):
        self.write, self.parser = transport.write, httptools.HttpRequestParser(self)

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_url(self, url):
        self.url = url

    def on_body(self, body):
        answers[self.url] = answer_with(body)

    def on_message_complete(self):
        global requests
        requests += 1
        self.write(answer_with(b"%d" % requests) if self.url == b"/requests" else answers.get(self.url, first))


async def serve():
    listener = socket.create_server(("127.0.0.1", int(sys.argv[1])), backlog=1024)
    await (await asyncio.get_running_loop().create_server(Http, sock=listener, backlog=1024)).serve_forever()


answers, first, requests = {}, answer_with(b'{"price":1}'), 0
uvloop.run(serve())
