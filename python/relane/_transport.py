"""Opening a stream to relane: a store's socket, starting relane if need be, or a daemon's URL."""

import os
import shutil
import socket
import subprocess
import sysconfig
import tempfile
import threading
import time
import urllib.parse
from pathlib import Path
from typing import IO, Protocol

from ._errors import Unavailable

SOCKET = "functions.socket"
CONNECT_SECONDS = 10.0


class Transport(Protocol):
    def open(self, may_start: bool) -> socket.socket:
        """Raises `OSError` if another try may work, and `Unavailable` if none will."""


class Local:
    def __init__(self, store: str | os.PathLike[str], config: str | os.PathLike[str] | None) -> None:
        if "://" in os.fspath(store):
            raise ValueError(
                "`store` must be a folder. To use PostgreSQL, run `relane serve`, and give its `url`"
            )
        # The program may change its directory later.
        self.store, self.folder = Path(store).expanduser().absolute(), Path.cwd()
        self.options = ["--config", os.path.abspath(config)] if config else []
        self.host: tuple[int, subprocess.Popen[bytes], IO[bytes]] | None = None

    def open(self, may_start: bool) -> socket.socket:
        try:
            return self.connect()
        except PermissionError as error:
            raise Unavailable(f"the store {self.store} cannot be used: {error.strerror}") from error
        except OSError:
            if may_start:
                self.start_host()
            raise

    def connect(self) -> socket.socket:
        folder, stream = os.open(self.store, os.O_PATH), socket.socket(socket.AF_UNIX)
        try:
            # A socket's address may have 107 bytes. This one is short, however long the folder's path is.
            stream.connect(f"/proc/self/fd/{folder}/{SOCKET}")
        except OSError:
            stream.close()
            raise
        finally:
            os.close(folder)
        return stream

    def start_host(self) -> None:
        """It ends by itself: at once if another process has the store, or else once no program is connected."""
        if self.host and self.host[0] == os.getpid():
            _, process, errors = self.host
            if process.poll() is None:
                return
            with errors:
                errors.seek(0)
                self.host, said = None, errors.read().decode(errors="replace").strip()
            if process.returncode > 0:
                raise Unavailable(said or f"relane ended with status {process.returncode}")
        command = [binary(), "host", "--store", str(self.store), *self.options]
        errors, quiet = tempfile.TemporaryFile(), subprocess.DEVNULL
        try:
            # In a session of its own, so that it can store the outcome of whatever ends this program.
            process = subprocess.Popen(
                command, cwd=self.folder, stdin=quiet, stdout=quiet, stderr=errors, start_new_session=True
            )
        except OSError as error:
            errors.close()
            raise Unavailable(f"{command[0]} cannot be started: {error.strerror}") from error
        self.host = (os.getpid(), process, errors)
        threading.Thread(target=process.wait, name="relane host", daemon=True).start()


def binary() -> str:
    folders = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "posix_user")]
    found = os.environ.get("RELANE_BIN") or shutil.which("relane", path=os.pathsep.join(folders))
    found = found or shutil.which("relane")
    if not found:
        raise Unavailable("there is no `relane` program. Install the wheel, or name one in RELANE_BIN")
    return os.path.abspath(found) if os.sep in found else found


class Remote:
    def __init__(self, url: str, token: str | None) -> None:
        self.url, self.token = urllib.parse.urlsplit(url), (token or "").strip()
        if self.url.scheme not in ("http", "https") or not self.url.hostname:
            raise ValueError("`url` must be like http://127.0.0.1:7411")
        if not self.token or not (self.token.isascii() and self.token.isprintable()):
            raise ValueError("a daemon at a `url` needs one of its tokens, as `token` or in RELANE_TOKEN")

    def open(self, may_start: bool) -> socket.socket:
        is_tls = self.url.scheme == "https"
        stream = socket.create_connection(
            (self.url.hostname, self.url.port or (443 if is_tls else 80)), CONNECT_SECONDS
        )
        try:
            stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if is_tls:
                import ssl

                stream = ssl.create_default_context().wrap_socket(stream, server_hostname=self.url.hostname)
            self.upgrade(stream)
        except BaseException:
            stream.close()
            raise
        return stream

    def upgrade(self, stream: socket.socket) -> None:
        lines = [
            f"GET {self.url.path.rstrip('/')}/v1/functions HTTP/1.1",
            f"Host: {self.url.netloc.rpartition('@')[2]}",
            f"Authorization: Bearer {self.token}",
            "Connection: upgrade",
            "Upgrade: relane-functions",
        ]
        stream.sendall("\r\n".join([*lines, "", ""]).encode())
        head, deadline = b"", time.monotonic() + CONNECT_SECONDS
        # relane sends nothing after this head until it is greeted.
        while b"\r\n\r\n" not in head and time.monotonic() < deadline and (more := stream.recv(4096)):
            head += more
        status = head.split(b"\r\n")[0].decode(errors="replace").partition(" ")[2]
        if status.startswith("401"):
            raise Unavailable("the daemon does not accept the token")
        if not status or status.startswith("5"):
            raise ConnectionError(status or "the daemon hung up")
        if not status.startswith("101"):
            raise Unavailable(
                f"the daemon answers {status:.80}. Is that its URL, and do proxies pass upgrades on?"
            )
