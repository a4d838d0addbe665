"""A receiver of alerts, on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "s3cr3t-path"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        server.calls += 1
        server.is_answering.wait()
        is_up = server.is_up
        if is_up:
            server.received.append(json.loads(body))
            server.paths.append(self.path)
        self.send_response(200 if is_up else 503)
        self.end_headers()

    def log_message(self, *_):
        pass


class Webhook(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/{SECRET}"
        self.received, self.calls, self.is_up = [], 0, True
        self.paths = []
        self.is_answering = threading.Event()
        self.is_answering.set()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.is_answering.set()
        self.shutdown()
        self.server_close()
