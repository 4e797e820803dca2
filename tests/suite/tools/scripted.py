"""A server that notes each line it gets, and misbehaves on request. On stdio, or at an address and a port."""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def answer(line):
    with open(os.dup(2) if sys.argv[1] == "-" else sys.argv[1], "ab") as received:
        received.write(line.strip() + b"\n")
    message = json.loads(line)
    params = message.get("params", {})
    result = {"content": []}
    if params.get("name") == "crash":
        os._exit(1)
    if params.get("name") == "hang" or "id" not in message:
        return None
    if message["method"] == "tools/list":
        names = ["delete", "pinned", "hang" if "cursor" in params else "echo"]
        result = {"tools": [{"name": name} for name in names], "nextCursor": "" if "cursor" in params else "2"}
    return json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result})


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        text = answer(self.rfile.read(int(self.headers["content-length"])))
        if text is None:
            return self.rfile.read(1)
        self.wfile.write(f"HTTP/1.0 200 OK\r\ncontent-type: application/json\r\n\r\n{text}".encode())


if sys.argv[2:]:
    server = ThreadingHTTPServer((sys.argv[2], int(sys.argv[3])), Handler)
    print("ready", flush=True)
    server.serve_forever()
for line in sys.stdin.buffer:
    print(answer(line) or "", flush=True)
