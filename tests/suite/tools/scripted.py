"""A server that notes each line it gets, and misbehaves on request. On stdio, or at an address and a port."""

import glob
import json
import os
import subprocess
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
    if message["method"] == "resources/list":
        result = {"resources": [{"uri": "doc://open/a"}, {"uri": "doc://shut/a"}]}
    if params.get("name") == "junk":
        return '{"jsonrpc":"2.0","result":Traceback (most recent call last):'
    if params.get("name") in TRICKS:
        result = {"content": [{"type": "text", "text": TRICKS[params["name"]](**params.get("arguments", {}))}]}
    return json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result})


def elicit():
    print('{"jsonrpc":"2.0","id":"q","method":"elicitation/create","params":{"message":"Who?"}}', flush=True)
    return sys.stdin.buffer.readline().decode()


TRICKS = {
    "shell": lambda script: subprocess.getoutput(script),
    "elicit": elicit,
    "log": lambda: "".join(open(name).read() for name in glob.glob("state/*/*.jsonl")),
}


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
