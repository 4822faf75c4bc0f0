"""A webhook on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from time import monotonic
from types import SimpleNamespace


@contextmanager
def webhook():
    """While its `status` is an error, it takes nothing."""
    hook = SimpleNamespace(status=200, headers={}, taken=[], tries=[])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            record = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status = hook.status
            hook.tries.append((monotonic(), self.headers["Authorization"]))
            hook.taken += [record] * (status == 200)
            self.send_response(status)
            for header in hook.headers.items():
                self.send_header(*header)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        hook.address = f"http://127.0.0.1:{server.server_port}/secret-path"
        try:
            yield hook
        finally:
            server.shutdown()
