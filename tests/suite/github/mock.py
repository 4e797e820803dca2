"""GitHub's hosts on port 443 of one loopback address. Each request is a line of seen.jsonl."""

import http.server
import json
import os
import pathlib
import re
import ssl
import subprocess
import sys

IDS = {"acme/site": "R_site", "acme/other": "R_other"}
PULL_REQUEST = {"id": "PR_1", "number": 7, "title": "Fix the door", "state": "OPEN", "headRefName": "agent/old",
                "url": "https://github.com/acme/site/pull/7", "createdAt": "2026-01-01T00:00:00Z"}


def graphql(request):
    query, variables = request["query"], request.get("variables") or {}
    if "createPullRequest" in query:
        return {"createPullRequest": {"pullRequest": {"id": "PR_2", "url": "https://github.com/acme/site/pull/8"}}}
    if re.match(r"\s*mutation", query):
        return {}
    if "repository(" not in query:
        return {"viewer": {"login": "kim"}}
    owner, name = variables.get("owner", "acme"), variables.get("name") or variables.get("repo", "site")
    repository = {"id": IDS[f"{owner}/{name}"], "name": name, "owner": {"login": owner}, "hasIssuesEnabled": True,
                  "viewerPermission": "WRITE", "defaultBranchRef": {"name": "main"}, "pullRequest": PULL_REQUEST,
                  "issue": {"__typename": "Issue", "id": "I_1", "number": 3, "state": "OPEN"},
                  "pullRequests": {"totalCount": 1, "nodes": [] if "headRefName" in variables else [PULL_REQUEST]}}
    return {"repo_000" if "repo_000" in query else "repository": repository}


def lfs_batch(request):
    def with_action(item):
        signature = "X-Amz-Credential=AKIA" + "IMQ7LRZEC4XCW2PA%2F20260101%2Fus-east-1%2Fs3%2Faws4_request&token=1"
        href = f"https://github-cloud.githubusercontent.com/alambic/media/{item['oid']}?{signature}"
        return {**item, "authenticated": True, "actions": {request["operation"]: {"href": href}}}
    return {"objects": [with_action(item) for item in request["objects"]]}


class GitHub(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        host, (path, _, query) = self.headers["Host"], self.path.partition("?")
        with open("seen.jsonl", "a") as log:
            print(json.dumps({"method": self.command, "url": host + path, "body": body.decode("latin1"),
                              "authorization": self.headers["Authorization"]}), file=log)
        if path == "/graphql":
            self.reply(json.dumps({"data": graphql(json.loads(body))}).encode())
        elif path.endswith("/objects/batch"):
            self.reply(json.dumps(lfs_batch(json.loads(body))).encode(), "application/vnd.git-lfs+json")
        elif path.endswith("/locks/verify"):
            self.reply(b'{"ours": [], "theirs": []}', "application/vnd.git-lfs+json")
        elif host == "github-cloud.githubusercontent.com":
            self.reply(next(pathlib.Path("seed/.git/lfs/objects").rglob(path.split("/")[-1])).read_bytes(), "a/b")
        elif host == "github.com" and path.endswith(".diff"):
            self.reply(b"", "text/plain", 302, Location="https://patch-diff.githubusercontent.com/raw" + path)
        elif host == "github.com":
            self.git(path, query, body)
        else:
            self.reply(f"from {host}\n".encode(), "text/plain")

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def git(self, path, query, body):
        variables = {"GIT_PROJECT_ROOT": "site", "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "kim", "PATH_INFO": path,
                     "QUERY_STRING": query, "REQUEST_METHOD": self.command, "CONTENT_TYPE": self.headers["Content-Type"] or ""}
        output = subprocess.run(["git", "http-backend"], input=body, env=os.environ | variables, stdout=subprocess.PIPE).stdout
        head, _, content = output.partition(b"\r\n\r\n")
        self.reply(content, re.search(r"Content-Type: (\S+)", head.decode())[1])

    def reply(self, content, kind="application/json", status=200, **headers):
        self.send_response(status)
        for name, value in {"Content-Type": kind, "Content-Length": len(content), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)


tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("identity.pem")
server = http.server.ThreadingHTTPServer((sys.argv[1], 443), GitHub)
server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
print("up", flush=True)
server.serve_forever()
