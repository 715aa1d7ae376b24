"""FTP, SFTP and HTTP servers in threads on loopback, each with the faults that a test selects."""

import asyncio
import os
from contextlib import contextmanager
from functools import partial
from hashlib import sha256
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Event, Thread

import pytest

# No server lists a directory of this name.
DENIED_NAME = "denied"
PASSWORD = "hunter2"


@contextmanager
def run_in_thread(serve, stop):
    thread = Thread(target=serve, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop()
        thread.join(10)


@contextmanager
def run_ftp_server(root, unsupported_commands=()):
    """Serve `root` to the user `me`, and yield its URL."""
    pytest.importorskip("pyftpdlib")
    from pyftpdlib.authorizers import DummyAuthorizer
    from pyftpdlib.filesystems import AbstractedFS
    from pyftpdlib.handlers import FTPHandler
    from pyftpdlib.ioloop import IOLoop
    from pyftpdlib.servers import FTPServer

    class FileSystem(AbstractedFS):
        def listdir(self, path):
            if Path(path).name == DENIED_NAME:
                raise PermissionError(13, "Permission denied")
            return super().listdir(path)

    class Handler(FTPHandler):
        authorizer = DummyAuthorizer()
        abstracted_fs = FileSystem
        auth_failed_timeout = 0
        proto_cmds = FTPHandler.proto_cmds.copy()

    def serve():
        while not is_stopped.is_set():
            server.ioloop.loop(timeout=0.02, blocking=False)
        server.close_all()

    for command in unsupported_commands:
        del Handler.proto_cmds[command]
    Handler.authorizer.add_user("me", PASSWORD, str(root), perm="elradfmw")
    server = FTPServer(("127.0.0.1", 0), Handler, ioloop=IOLoop())
    is_stopped = Event()
    with run_in_thread(serve, is_stopped.set):
        yield f"ftp://me@127.0.0.1:{server.address[1]}"


@contextmanager
def run_sftp_server(root, home, faults):
    """Serve `root` to the key that is written to `home`, and yield its URL.

    `faults` is a set that may hold "no posix_rename", "no rename" and "no reply to read".
    """
    pytest.importorskip("paramiko")
    asyncssh = pytest.importorskip("asyncssh")

    class Server(asyncssh.SFTPServer):
        def scandir(self, path):
            if Path(os.fsdecode(path)).name == DENIED_NAME:
                raise asyncssh.SFTPPermissionDenied("Permission denied")
            return super().scandir(path)

        def posix_rename(self, oldpath, newpath):
            if "no posix_rename" in faults:
                raise asyncssh.SFTPOpUnsupported("Operation unsupported")
            return super().posix_rename(oldpath, newpath)

        def rename(self, oldpath, newpath):
            if "no rename" in faults:
                raise asyncssh.SFTPPermissionDenied("Permission denied")
            return super().rename(oldpath, newpath)

        async def read(self, file_obj, offset, size):
            while "no reply to read" in faults:
                await asyncio.sleep(0.02)
            return super().read(file_obj, offset, size)

    async def serve():
        authorized_keys = asyncssh.import_authorized_keys(public_key)
        options = {"server_host_keys": [key], "authorized_client_keys": authorized_keys}
        options |= {"sftp_factory": Server, "server_factory": ConnectionRecorder}
        async with asyncssh.listen("127.0.0.1", 0, **options) as server:
            ports.append(server.get_port())
            is_listening.set()
            await asyncio.to_thread(is_stopped.wait)
            for connection in connections:
                connection.abort()

    class ConnectionRecorder(asyncssh.SSHServer):
        def connection_made(self, conn):
            connections.append(conn)

    key = asyncssh.generate_private_key("ssh-ed25519")
    public_key = key.export_public_key().decode()
    ports, connections = [], []
    is_listening, is_stopped = Event(), Event()
    with run_in_thread(lambda: asyncio.run(serve()), is_stopped.set):
        assert is_listening.wait(30)
        (home / ".ssh").mkdir(parents=True)
        key.write_private_key(home / ".ssh/id_ed25519")
        (home / ".ssh/known_hosts").write_text(f"[127.0.0.1]:{ports[0]} {public_key}")
        yield f"sftp://me@127.0.0.1:{ports[0]}{root}"


@contextmanager
def run_http_server(root, error_statuses):
    """Serve `root` with ETags, and yield its URL. Each of `error_statuses` fails one request."""
    pytest.importorskip("aiohttp")

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            if error_statuses:
                return self.send_error(error_statuses.pop(0))
            if self.path.endswith(f"/{DENIED_NAME}/"):
                return self.send_error(403)
            return super().send_head()

        def end_headers(self):
            path = Path(self.translate_path(self.path))
            if path.is_file():
                self.send_header("ETag", f'"{sha256(path.read_bytes()).hexdigest()}"')
            super().end_headers()

        def log_message(self, *arguments):
            pass

    with (
        ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=root)) as server,
        run_in_thread(partial(server.serve_forever, 0.02), server.shutdown),
    ):
        yield f"http://127.0.0.1:{server.server_port}"
