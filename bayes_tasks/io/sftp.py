"""An SFTP file system that verifies host keys, follows links, and times out on a silent server."""

import posixpath
from contextlib import suppress
from typing import Any

import paramiko
from fsspec.implementations.sftp import SFTPFileSystem

from bayes_tasks.core.errors import InputError

# For connecting, and for each reply. FSSPEC_SFTP_TIMEOUT overrides it.
_TIMEOUT_SECONDS = 30


class KnownHostsSftp(SFTPFileSystem):
    """fsspec's SFTP file system, trusting only the hosts in `~/.ssh/known_hosts`."""

    def ls(self, path: str, detail: bool = False, **kwargs: Any) -> list[Any]:
        """Return the entries of the directory `path`. One of the type "link" is a broken link."""
        directory = self._strip_protocol(path)
        try:
            # Unlike `listdir_iter`, this does not take a closed connection for the listing's end.
            statuses = self.ftp.listdir_attr(directory)
        except PermissionError as error:
            raise PermissionError(f"{directory} cannot be listed: {error.strerror}") from None
        entries = []
        for status in statuses:
            entry = self._decode_stat(status)
            entry["name"] = posixpath.join(directory, status.filename)
            if entry["type"] == "link":
                with suppress(FileNotFoundError, PermissionError):
                    entry = self.info(entry["name"]) | {"islink": True}
            entries.append(entry)
        return entries if detail else [entry["name"] for entry in entries]

    def resolve_directory(self, path: str) -> str:
        """Return the name of the directory `path` without links."""
        return str(self.ftp.normalize(path))

    def mv(self, old: str, new: str) -> None:
        """Rename `old` to `new`, which may exist only if the server has OpenSSH's extension."""
        try:
            self.ftp.posix_rename(old, new)
        except OSError:  # Servers differ in the status for an extension that they lack.
            self.ftp.rename(old, new)

    def _connect(self) -> None:
        self.client = paramiko.SSHClient()
        self.client.load_system_host_keys()
        self.client.set_missing_host_key_policy(_RejectUnknownHost())
        timeout = float(self.ssh_kwargs.get("timeout", _TIMEOUT_SECONDS))
        try:
            self.client.connect(self.host, **self.ssh_kwargs | {"timeout": timeout})
            channel = self.client.get_transport().open_session(timeout=timeout)
            channel.settimeout(timeout)
            channel.invoke_subsystem("sftp")
            self.ftp = _SftpClient(channel)
        except (paramiko.AuthenticationException, paramiko.BadHostKeyException) as error:
            raise PermissionError(str(error)) from None
        except paramiko.SSHException as error:
            raise ConnectionError(str(error)) from None


def connect_to_url(url: str) -> tuple[KnownHostsSftp, str]:
    """Return a connected file system for `url`, and the path within it."""
    filesystem = KnownHostsSftp(**KnownHostsSftp._get_kwargs_from_urls(url))
    # fsspec caches one connection per thread, which the server or a timeout may have closed.
    if filesystem.ftp.get_channel().closed:
        filesystem.client.close()
        filesystem._connect()
    return filesystem, KnownHostsSftp._strip_protocol(url)


class _SftpClient(paramiko.SFTPClient):
    """A client that closes its channel after a timeout, which may leave a packet half read."""

    def _read_packet(self) -> Any:
        try:
            return super()._read_packet()
        except TimeoutError:
            self.close()
            raise TimeoutError(f"no reply in {self.sock.gettimeout():g} seconds") from None


class _RejectUnknownHost(paramiko.MissingHostKeyPolicy):
    def missing_host_key(self, client: Any, hostname: str, key: Any) -> None:
        client.close()
        raise InputError(
            f"The SFTP server {hostname} is not in ~/.ssh/known_hosts. Check that its key is "
            f"{key.fingerprint}, and add it with `ssh-keyscan`."
        )
