"""A bounded load on a loopback server, from callers light enough not to be what is measured."""

import asyncio
import json
import time

import httptools


def encoded(port, path, body):
    content = json.dumps(body).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(content)}\r\n\r\n".encode() + content


class Caller(asyncio.Protocol):
    """Sends the next request as soon as its last one is answered."""

    def __init__(self, requests, latencies, done):
        self.requests, self.latencies, self.done = requests, latencies, done
        self.parser = httptools.HttpResponseParser(self)

    def connection_made(self, transport):
        self.transport = transport
        self.send_next()

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_message_complete(self):
        self.latencies.append(time.perf_counter() - self.sent)
        if (status := self.parser.get_status_code()) == 200:
            self.send_next()
        else:
            self.done.set_exception(RuntimeError(f"the server answered {status}"))

    def connection_lost(self, error):
        if not self.done.done():
            self.done.set_exception(ConnectionError("the server hung up"))

    def send_next(self):
        if request := next(self.requests, None):
            self.sent = time.perf_counter()
            self.transport.write(request)
        else:
            self.done.set_result(None)
            self.transport.close()


def drive(port, requests, callers):
    """Requests a second, and each request's seconds."""
    requests, latencies = iter(requests), []

    async def call():
        loop = asyncio.get_running_loop()
        done = loop.create_future()
        await loop.create_connection(lambda: Caller(requests, latencies, done), "127.0.0.1", port)
        await done

    async def everyone():
        async with asyncio.timeout(600):
            await asyncio.gather(*(call() for _ in range(callers)))

    start = time.perf_counter()
    asyncio.run(everyone())
    return len(latencies) / (time.perf_counter() - start), latencies
