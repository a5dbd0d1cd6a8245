"""Serves the cloud image, the package repository, and a repository that wants a subscription."""

import posixpath
import socketserver
from collections.abc import Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from kblab.vms import addresses


class WebServer(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, address: tuple[str, int], files: Mapping[str, Path]) -> None:
        super().__init__(address, _Handler)
        self.files = files


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: WebServer

    def do_GET(self) -> None:
        path = posixpath.normpath(unquote(self.path))
        if self.headers.get("Host") == addresses.ENTERPRISE_HOST:
            self._begin(HTTPStatus.UNAUTHORIZED)
        elif file := self.server.files.get(path):
            self._begin(HTTPStatus.OK, file.stat().st_size)
            with file.open("rb") as content:
                self.connection.sendfile(content)
        else:
            self._begin(HTTPStatus.OK if path == "/" else HTTPStatus.NOT_FOUND)

    def _begin(self, status: HTTPStatus, length: int = 0) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(length))
        self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        """Keep apt's many requests out of the lab's log."""
