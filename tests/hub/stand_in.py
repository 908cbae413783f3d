"""A stand-in for the Hub on loopback, which the real client talks to."""

import base64
import hashlib
import json
import os
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import huggingface_hub
import pytest
from huggingface_hub import constants
from transformers.utils import hub as transformers_hub

TOKEN = "hf_" + "standin" * 5
_REPO = r"(?P<repo>[^/]+/[^/]+)"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.revisions = {}  # (repo, branch or commit) -> files by path
        self.refused = set()  # repos, or file names, that answer 403
        self.dropped = False  # whether every connection is closed without an answer
        self.requests = []

    def files(self, repo, revision="main"):
        return self.revisions[repo, revision]

    def commit(self, repo, files, branch="main", deleted=()):
        kept = {path: data for path, data in self.revisions.get((repo, branch), {}).items() if path not in deleted}
        files = kept | files
        self.revisions[repo, branch] = self.revisions[repo, _commit_id(files)] = files
        return _commit_id(files)

    def commit_folder(self, repo, folder, prefix=""):
        paths = (path for path in Path(folder).rglob("*") if path.is_file())
        return self.commit(repo, {prefix + path.relative_to(folder).as_posix(): path.read_bytes() for path in paths})


def _commit_id(files):
    return hashlib.sha1(repr([(path, _etag(content)) for path, content in sorted(files.items())]).encode()).hexdigest()


def _etag(content):
    return hashlib.sha1(content).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    routes = {
        "create": r"POST /api/repos/create",
        "validate": r"POST /api/validate-yaml",
        "branch": rf"POST /api/models/{_REPO}/branch/(?P<name>.+)",
        "preupload": rf"POST /api/models/{_REPO}/preupload/.+",
        "commit": rf"POST /api/models/{_REPO}/commit/(?P<branch>.+)",
        "tree": rf"GET /api/models/{_REPO}/tree/(?P<revision>[^/]+)/?(?P<folder>.*)",
        "info": rf"GET /api/models/{_REPO}(/revision/(?P<revision>.+))?",
        "resolve": rf"(GET|HEAD) /{_REPO}/resolve/(?P<revision>[^/]+)/(?P<path>.+)",
    }

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = f"{self.command} {unquote(urlsplit(self.path).path)}"
        self.server.requests.append(request)
        if self.server.dropped:
            return None
        for name, pattern in self.routes.items():
            if match := re.fullmatch(pattern, request):
                fields = {key: value for key, value in match.groupdict().items() if value is not None}
                if self.server.refused & set(fields.values()):
                    return self.reply({"error": "Forbidden"}, 403)
                if "repo" in fields and (fields["repo"], "main") not in self.server.revisions:
                    return self.missing("RepoNotFound")
                if "revision" in fields and (fields["repo"], fields["revision"]) not in self.server.revisions:
                    return self.missing("RevisionNotFound")
                return getattr(self, name)(**fields)
        return self.missing("EntryNotFound")

    do_HEAD = do_POST = do_GET

    def create(self):
        given = json.loads(self.body)
        repo = f"{given.get('organization') or 'me'}/{given['name']}"
        self.server.commit(repo, {})
        self.reply({"url": f"{self.server.url}/{repo}"})

    def validate(self):
        self.reply({})

    def branch(self, repo, name):
        self.server.revisions.setdefault((repo, name), self.server.files(repo))
        self.reply({})

    def preupload(self, repo):
        files = json.loads(self.body)["files"]
        self.reply(
            {"files": [{"path": each["path"], "uploadMode": "regular", "shouldIgnore": False} for each in files]}
        )

    def commit(self, repo, branch):
        lines = [(line["key"], line["value"]) for line in map(json.loads, self.body.splitlines())]
        added = {each["path"]: base64.b64decode(each["content"]) for kind, each in lines if kind == "file"}
        deleted = [each["path"] for kind, each in lines if kind == "deletedFile"]
        commit = self.server.commit(repo, added, branch, deleted)
        self.reply({"commitUrl": f"{self.server.url}/{repo}/commit/{commit}", "commitOid": commit})

    def tree(self, repo, revision, folder):
        files = {
            path: content for path, content in self.server.files(repo, revision).items() if path.startswith(folder)
        }
        self.reply(
            [{"type": "file", "path": path, "size": len(data), "oid": _etag(data)} for path, data in files.items()]
        )

    def info(self, repo, revision="main"):
        files = self.server.files(repo, revision)
        self.reply({"id": repo, "sha": _commit_id(files), "siblings": [{"rfilename": path} for path in files]})

    def resolve(self, repo, revision, path):
        files = self.server.files(repo, revision)
        commit = {"X-Repo-Commit": _commit_id(files)}
        if path not in files:
            return self.missing("EntryNotFound", commit)
        return self.reply(files[path], 200, commit | {"ETag": f'"{_etag(files[path])}"'})

    def missing(self, code, headers=None):
        self.reply({"error": code}, 404, {"X-Error-Code": code} | (headers or {}))

    def reply(self, content, status=200, headers=None):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def log_message(self, *args):
        pass


@contextmanager
def serving(home):
    """Point this process, and any that it starts, at a new stand-in, with an empty cache in `home`."""
    with Hub() as hub, pytest.MonkeyPatch.context() as patch:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        for name in [name for name in os.environ if name.startswith("HF_")]:
            patch.delenv(name)
        for name, value in {"ENDPOINT": hub.url, "HOME": home, "TOKEN": TOKEN, "HUB_DISABLE_XET": 1}.items():
            patch.setenv(f"HF_{name}", str(value))
        # The client has already read its environment.
        patch.setattr(constants, "ENDPOINT", hub.url)
        patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{repo_id}/resolve/{revision}/{filename}")
        patch.setattr(constants, "HF_HUB_CACHE", str(home / "hub"))
        patch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        patch.setattr(constants, "HF_HUB_OFFLINE", False)
        patch.setattr(huggingface_hub.hf_api.api, "endpoint", hub.url)
        patch.setattr(transformers_hub, "_hf_api", None, raising=False)
        try:
            yield hub
        finally:
            hub.shutdown()
