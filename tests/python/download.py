"""Has the `fetch` example save 1 GiB from a server that resets its connection ten times.

It fails unless the file is intact, at most 1.05 times its bytes were sent, and `fetch` used under 32 MiB.
Usage: download.py FETCH_BINARY
"""

import os
import random
import resource
import socket
import struct
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

MIB = 1 << 20
LENGTH = 1024 * MIB
CUTS = 10
# The file repeats with this prime period, so bytes that are out of place show.
PERIOD = 262_147
PATTERN = random.Random(1).randbytes(PERIOD)


class CuttingHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    cuts_ahead = [LENGTH * (cut + 1) // (CUTS + 1) for cut in range(CUTS)]
    requests = sent = 0

    def do_GET(self):
        CuttingHandler.requests += 1
        asked = self.headers["range"]
        at = int(asked.removeprefix("bytes=").removesuffix("-")) if asked else 0
        self.send_response(206 if asked else 200)
        self.send_header("etag", '"v1"')
        self.send_header("content-length", LENGTH - at)
        if asked:
            self.send_header("content-range", f"bytes {at}-{LENGTH - 1}/{LENGTH}")
        self.end_headers()

        end = self.cuts_ahead.pop(0) if self.cuts_ahead else LENGTH
        while at < end:
            written = self.connection.send(memoryview(PATTERN)[at % PERIOD :][: end - at])
            at += written
            CuttingHandler.sent += written
        if end < LENGTH:
            # A reset loses the bytes that are on their way, as a real cut does.
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
            self.close_connection = True

    def log_message(self, *_):
        pass


def is_intact(path):
    with path.open("rb") as file:
        blocks = iter(lambda: file.read(PERIOD), b"")
        return path.stat().st_size == LENGTH and all(map(PATTERN.startswith, blocks))


def main(fetch):
    server = HTTPServer(("127.0.0.1", 0), CuttingHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as directory:
        urls = Path(directory, "urls")
        urls.write_text(f"http://127.0.0.1:{server.server_port}/disk.img\n")
        environment = os.environ | {"NO_PROXY": "127.0.0.1"}
        subprocess.run([fetch, "--out", directory, urls], env=environment, check=True)
        intact = is_intact(Path(directory, "1"))

    # Linux counts KiB. This is an upper bound, since a child starts with its parent's peak.
    memory = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    requests, sent = CuttingHandler.requests, CuttingHandler.sent / LENGTH
    print(f"intact: {intact}; requests: {requests}; sent: {sent:.3f}x; peak memory: {memory:.1f} MiB")
    return intact and requests > CUTS and sent <= 1.05 and memory < 32


if __name__ == "__main__":
    sys.exit(0 if main(sys.argv[1]) else 1)
