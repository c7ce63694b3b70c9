"""A stand-in for GitHub on loopback: the comments API, and a private repository with Git LFS."""

import base64
import hashlib
import json
import os
import re
import subprocess
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import jsonschema
import pytest

TOKEN = "ghs_standin0token"
BASIC = base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()
BOT = "github-actions[bot]"
REPOSITORY = "team/firmware"
NUMBER = 7
ISSUES = f"/repos/{REPOSITORY}/issues"
DENIED = (403, {"message": "Resource not accessible by integration"}, {})


@dataclass
class Exchange:
    method: str
    path: str
    query: dict
    headers: object
    body: object
    status: int = 0
    reply: object = None
    injected: bool = False


@dataclass
class Fault:
    """The answer to the next request with this method. Status 0 drops the connection."""

    method: str
    status: int
    message: str = "Server Error"
    headers: tuple = ()
    takes_effect: bool = False


class GitHub(ThreadingHTTPServer):
    gives_header = False

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.api = f"{self.url}/api/v3"
        self.folder = folder
        self.origin = folder / f"{REPOSITORY}.git"
        self.comments, self.pulls, self.faults, self.exchanges = [], [], [], []
        self.lfs, self.downloads = {}, []
        self.login, self.read_only, self.next_page_at = BOT, False, self.api

    def add_comment(self, body, login=BOT):
        id = 5_000_000_000 + len(self.comments)
        links = ("url", "html_url", "issue_url")
        comment = {"id": id, "node_id": f"IC_{id}", "user": login and self.user(login)}
        comment |= dict.fromkeys(links, f"{self.api}{ISSUES}/comments/{id}")
        comment |= dict.fromkeys(("created_at", "updated_at"), "2026-01-01T00:00:00Z")
        self.comments.append(comment if body is None else comment | {"body": body})
        return self.comments[-1]

    def user(self, login):
        kinds = "avatar events followers following gists html organizations received_events repos"
        links = [f"{kind}_url" for kind in (*kinds.split(), "starred", "subscriptions")]
        user = {"login": login, "id": 1, "node_id": "U_1", "gravatar_id": "", "site_admin": False}
        user["type"] = "Bot" if login.endswith("[bot]") else "User"
        return user | dict.fromkeys([*links, "url"], f"{self.api}/users/1")

    def writes(self):
        return [exchange.method for exchange in self.exchanges if exchange.method != "GET"]

    def answer(self, call):
        if call.headers["Authorization"] != f"Bearer {TOKEN}":
            return 401, {"message": "Bad credentials"}, {}
        if call.method != "GET":
            return self.write(call)
        if call.path == f"{ISSUES}/{NUMBER}/comments":
            size, page = min(int(call.query.get("per_page", 30)), 100), call.query.get("page", 1)
            end = size * int(page)
            following = f"/repositories/1/issues/{NUMBER}/comments?per_page={size}&page="
            link = f'<{self.next_page_at}{following}{int(page) + 1}>; rel="next"'
            return (
                200,
                self.comments[end - size : end],
                {"Link": link} if self.comments[end:] else {},
            )
        if call.path == f"/repos/{REPOSITORY}/pulls":
            return 200, [p for p in self.pulls if p["head"]["label"] == call.query["head"]], {}
        if call.path == "/user":
            return DENIED if self.login.endswith("[bot]") else (200, self.user(self.login), {})
        return 404, {"message": "Not Found"}, {}

    def write(self, call):
        if self.read_only:
            return DENIED
        if len(call.body["body"]) > 65536:
            return 422, {"message": "Body is too long", "documentation_url": self.url}, {}
        if (call.method, call.path) == ("POST", f"{ISSUES}/{NUMBER}/comments"):
            return 201, self.add_comment(call.body["body"], self.login), {}
        for comment in self.comments:
            if (call.method, call.path) == ("PATCH", f"{ISSUES}/comments/{comment['id']}"):
                comment["body"] = call.body["body"]
                return 200, comment, {}
        return 404, {"message": "Not Found"}, {}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send(self, status, data, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(data)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def serve(self):
        address = urlsplit(self.path)
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if address.path.startswith("/api/v3/"):
            self.serve_api(address, data)
        elif self.headers.get_all("Authorization") not in ([f"basic {BASIC}"], [f"Basic {BASIC}"]):
            self.send(401, b"", {"WWW-Authenticate": 'Basic realm="GitHub"'})
        elif "/info/lfs/" in address.path:
            self.serve_lfs(address.path.rpartition("/")[2], data)
        else:
            self.serve_git(address, data)

    do_GET = do_POST = do_PATCH = serve

    def serve_api(self, address, data):
        server = self.server
        path = address.path.removeprefix("/api/v3")
        path = path.replace("/repositories/1/", f"/repos/{REPOSITORY}/")
        query = dict(parse_qsl(address.query))
        call = Exchange(self.command, path, query, self.headers, json.loads(data or "null"))
        server.exchanges.append(call)
        if fault := next((f for f in server.faults if f.method == call.method), None):
            server.faults.remove(fault)
            if fault.takes_effect:
                server.answer(call)
            call.status, call.injected = fault.status, True
            reply, headers = {"message": fault.message}, dict(fault.headers)
        else:
            call.status, reply, headers = server.answer(call)
        call.reply = json.loads(data := json.dumps(reply))
        if call.status:
            self.send(call.status, data.encode(), headers | {"Content-Type": "application/json"})

    def serve_lfs(self, name, data):
        server = self.server
        if name == "batch":
            batch = json.loads(data)
            for item in batch["objects"]:
                if item["oid"] in server.lfs:
                    link = f"{server.url}/{REPOSITORY}.git/info/lfs/objects/{item['oid']}"
                    # A server that stores the objects itself tells the client how to log in.
                    header = {"Authorization": f"Basic {BASIC}"} if server.gives_header else {}
                    item["actions"] = {"download": {"href": link, "header": header}}
                else:
                    item["error"] = {"code": 404, "message": "Object does not exist on the server"}
            reply = json.dumps({"objects": batch["objects"]}).encode()
            self.send(200, reply, {"Content-Type": "application/vnd.git-lfs+json"})
        elif name in server.lfs:
            server.downloads.append(server.lfs[name])
            self.send(200, server.lfs[name], {})
        else:
            self.send(404, b"", {})

    def serve_git(self, address, data):
        environment = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REMOTE_USER": "test",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": address.path,
            "QUERY_STRING": address.query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        done = subprocess.run(
            ["git", "http-backend"], input=data, env=environment, capture_output=True
        )
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        self.send(int(headers.pop("Status", "200")[:3]), body, headers)


def check_against_openapi(exchanges, shared):
    """Hold each request and reply of the comments API to GitHub's own description."""
    text = (shared / "data/issue-comments.openapi.json").read_text()
    spec = json.loads(text, object_hook=_allow_null)

    def follow(item):
        return spec["components"][item["$ref"].split("/")[2]][item["$ref"].split("/")[3]]

    def validate(value, schema):
        jsonschema.Draft4Validator(schema | {"components": spec["components"]}).validate(value)

    for call in exchanges:
        assert call.headers["User-Agent"].startswith("mlia-gate/")
        if not call.path.startswith(ISSUES):
            assert (call.method, call.path.rpartition("/")[2]) in (
                ("GET", "user"),
                ("GET", "pulls"),
            )
            continue
        ((operation, place),) = (
            (methods[call.method.lower()], match.groupdict())
            for template, methods in spec["paths"].items()
            if (match := re.fullmatch(re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", template), call.path))
        )
        known = {p["name"]: p["schema"] for p in map(follow, operation["parameters"])}
        for name, value in (place | call.query).items():
            validate(int(value) if value.isdecimal() else value, known[name])
        if call.method != "GET":
            media = operation["requestBody"]["content"][call.headers["Content-Type"]]
            validate(call.body, media["schema"])
        # The description leaves out the statuses that any call can get.
        general = call.status in (401, 403) and str(call.status) not in operation["responses"]
        if not (call.injected or general):
            response = operation["responses"][str(call.status)]
            response = follow(response) if "$ref" in response else response
            validate(call.reply, response["content"]["application/json"]["schema"])


def _allow_null(schema):
    """OpenAPI 3.0 has `nullable`, which JSON Schema lacks."""
    if schema.get("nullable") is True:
        schema["type"] = [schema["type"], "null"]
    return schema


@pytest.fixture
def github(request, tmp_path, monkeypatch):
    """The server, with GitHub's variables set to reach it."""
    shared = request.getfixturevalue("shared") if os.environ.get("MLIA_GATE_CORPUS") else None
    server = GitHub(tmp_path / "server")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def trigger(name, **payload):
        payload = {"repository": {"full_name": REPOSITORY, "default_branch": "main"}} | payload
        (tmp_path / "event.json").write_text(json.dumps(payload))
        monkeypatch.setenv("GITHUB_EVENT_NAME", name)

    server.trigger, server.event_path = trigger, tmp_path / "event.json"
    variables = {
        "GITHUB_TOKEN": TOKEN,
        "GITHUB_API_URL": server.api,
        "GITHUB_SERVER_URL": server.url,
        "GITHUB_REPOSITORY": REPOSITORY,
        "GITHUB_EVENT_PATH": str(server.event_path),
        "no_proxy": "127.0.0.1",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    trigger("pull_request", **pull_request())
    yield server
    server.shutdown()
    server.server_close()
    if shared:
        check_against_openapi(server.exchanges, shared)


def pull_request(head="a" * 40, base="b" * 40, at="2026-01-01T10:00:00Z", source=REPOSITORY):
    label = f"{source.partition('/')[0]}:retrain"
    head = {"sha": head, "ref": "retrain", "label": label, "repo": {"full_name": source}}
    pull = {"number": NUMBER, "head": head, "base": {"sha": base, "ref": "main"}, "updated_at": at}
    return {"number": NUMBER, "pull_request": pull}


class Team:
    """A team's repository on the server, with `main`, a branch `retrain` and its pull request."""

    def __init__(self, server, work):
        self.server, self.work, self._pushes = server, work, 0
        self.url = f"{server.url}/{REPOSITORY}.git"
        self.login = ("-c", f"http.extraheader=AUTHORIZATION: basic {BASIC}")
        work.git("init", "--bare", server.origin)
        work.git("-C", server.origin, "config", "uploadpack.allowFilter", "true")
        work.git("init")

    def write_in_lfs(self, name, data):
        oid = hashlib.sha256(data).hexdigest()
        self.server.lfs[oid] = data
        pointer = (
            f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(data)}\n"
        )
        self.work.write(name, pointer)

    def push(self, ref):
        commit = self.work.commit()
        self.work.git("push", "--force", "--no-verify", self.server.origin, f"HEAD:{ref}")
        return commit

    def open_pull_request(self, lagging_base=None):
        """Push the work as the branch, make GitHub's test merge, and trigger the event."""
        head = self.push("refs/heads/retrain")
        origin = ("-C", self.server.origin)
        base = self.work.git(*origin, "rev-parse", "main")
        tree = self.work.git(*origin, "merge-tree", "--write-tree", base, head)
        merge = self.work.git(*origin, "commit-tree", tree, "-p", base, "-p", head, "-m", "merge")
        self.work.git(*origin, "update-ref", f"refs/pull/{NUMBER}/merge", merge)
        self._pushes += 1
        at = f"2026-01-01T10:{self._pushes:02}:00Z"
        self.server.trigger("pull_request", **pull_request(head, lagging_base or base, at))
        return head
