"""A file server on loopback that has the setbacks it is told to have."""

import threading
import zlib
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

DROP = "drop"  # the connection, before any header


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append({"path": self.path, **self.headers})
        if len(server.requests) == server.closes_after:
            server.socket.close()
        step = server.script.pop(0) if server.script else 1.0
        if isinstance(step, float):
            self.send_file(step)
        elif step != DROP:
            status, headers = step if isinstance(step, tuple) else (step, {})
            self.send_head(status, {"Content-Length": 0} | headers)

    do_HEAD = do_GET

    def send_file(self, share):
        content = self.server.content
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if self.server.has_ranges else 0
        if start >= len(content):
            return self.send_head(416, {"Content-Length": 0})
        headers = {"Content-Length": len(content) - start}
        if self.server.has_etags:
            headers["ETag"] = f'"{zlib.crc32(content)}"'
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        self.send_head(206 if start else 200, headers)
        if self.command == "GET":
            body = content[start : int(share * len(content))]
            self.server.sent += len(body)
            self.wfile.write(body)

    def send_head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def flaky(monkeypatch, content, script=(), has_ranges=True, has_etags=True, closes_after=None):
    """Each step of `script` answers one request: DROP, a status, a status with headers, or where to cut the file."""
    monkeypatch.setattr("firstshot.common.storage.transfer.RETRIES", 2)
    monkeypatch.setattr("firstshot.common.storage.transfer.BACKOFF_SECONDS", 0)
    finished = threading.Event()

    def serve():
        while not finished.is_set() and len(server.requests) != closes_after:
            server.handle_request()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.timeout = f"http://127.0.0.1:{server.server_port}", 0.01
        server.content, server.script, server.closes_after = content, list(script), closes_after
        server.has_ranges, server.has_etags = has_ranges, has_etags
        server.requests, server.sent = [], 0
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        try:
            yield server
        finally:
            finished.set()
            thread.join()
