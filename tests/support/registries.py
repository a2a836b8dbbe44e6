"""A package registry on loopback, for the real npm and uv."""

import base64
import hashlib
import io
import json
import tarfile
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

TRIPLES = {"x64": "x86_64", "arm64": "aarch64"}


class Registry(ThreadingHTTPServer):
    """Serves npm's protocol at `url`, and PyPI's at `url`/simple."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.packages, self.tarballs = {}, {}

    def publish(self, name, version, files, **manifest):
        data = io.BytesIO()
        manifest |= {"name": name, "version": version}
        with tarfile.open(fileobj=data, mode="w:gz") as archive:
            for path, text in {"package.json": json.dumps(manifest), **files}.items():
                member = tarfile.TarInfo(f"package/{path}")
                member.size = len(text)
                archive.addfile(member, io.BytesIO(text.encode()))
        path = f"/{name}/-/{version}.tgz"
        self.tarballs[path] = data.getvalue()
        integrity = base64.b64encode(hashlib.sha512(data.getvalue()).digest()).decode()
        dist = {"tarball": self.url + path, "integrity": f"sha512-{integrity}"}
        package = self.packages.setdefault(f"/{name}", {"name": name, "versions": {}})
        package["versions"][version] = manifest | {"dist": dist}
        package["dist-tags"] = {"latest": version}

    def publish_wheel(self, name, version, files, requires=(), command=None):
        info = f"{name}-{version}.dist-info"
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        files = files | {
            f"{info}/METADATA": metadata + "".join(f"Requires-Dist: {x}\n" for x in requires),
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        if command:
            files[f"{info}/entry_points.txt"] = f"[console_scripts]\n{command} = {name}:main\n"
        files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
        data = io.BytesIO()
        with zipfile.ZipFile(data, "w") as wheel:
            for path, text in files.items():
                wheel.writestr(path, text)
        file = f"{name}-{version}-py3-none-any.whl"
        self.tarballs[f"/{file}"] = data.getvalue()
        page = f"/simple/{name}/"
        link = f'<a href="/{file}">{file}</a>'.encode()
        self.tarballs[page] = self.tarballs.get(page, b"") + link

    def publish_codex(self, version, program="#!/bin/sh\n"):
        for cpu, architecture in TRIPLES.items():
            folder = f"vendor/{architecture}-unknown-linux-musl"
            files = {f"{folder}/bin/codex": program, f"{folder}/codex-path/rg": architecture}
            self.publish("@openai/codex", f"{version}-linux-{cpu}", files)
        self.publish("@openai/codex", version, {})


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_HEAD(self):
        self.send_response(405)
        self.end_headers()

    def do_GET(self):
        path, registry = unquote(self.path), self.server
        package = registry.packages.get(path)
        body = json.dumps(package).encode() if package else registry.tarballs.get(path)
        self.send_response(200 if body else 404)
        self.send_header("Content-Type", "text/html" if "/simple/" in path else "application/json")
        self.end_headers()
        self.wfile.write(body or b"{}")
