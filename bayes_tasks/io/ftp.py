"""An FTP file system that reports denied access, and also reads servers without MLSD (RFC 3659)."""

import posixpath
import re
from contextlib import suppress
from datetime import datetime
from ftplib import error_perm
from pathlib import Path
from typing import Any

from fsspec.implementations.ftp import FTPFileSystem

from bayes_tasks.core.errors import InputError

# The facts of MLSD, by their lower-case names.
_Facts = dict[str, str]

# The replies to a command that the server does not know, or does not implement.
_UNSUPPORTED_COMMAND_CODES = ("500", "502", "504")
_UNIX_LIST_LINE = re.compile(
    r"(?P<type>[-a-z])[-rwxsStTlL]{9}.*? (?P<size>\d+) +"
    r"(?:[^\d\s]+ +\d{1,2} +(?:\d{4}|\d{1,2}:\d\d)|\d{4}-\d\d-\d\d \d\d:\d\d) (?P<name>.+)"
)
_WINDOWS_LIST_LINE = re.compile(
    r"[\d-]{8,10} +\d\d:\d\d(?:[AP]M)? +(?P<size><DIR>|\d+) +(?P<name>.+)"
)
_UNIX_ENTRY_TYPES = {"-": "file", "d": "dir"}


class StrictFtp(FTPFileSystem):
    """fsspec's FTP file system, in which only an absent path raises `FileNotFoundError`.

    A server replies 550 both to an absent and to a denied path. The listing of its parent decides.
    """

    def ls(self, path: str, detail: bool = True, **kwargs: Any) -> list[Any]:
        """Return the entries of the directory `path`. One of the type "link" is a broken link."""
        directory = self._strip_protocol(path)
        entries = [
            self._describe_entry(posixpath.join(directory, name), facts)
            for name, facts in self._list_facts(directory).items()
        ]
        return entries if detail else [entry["name"] for entry in entries]

    def info(self, path: str, **kwargs: Any) -> dict[str, Any]:
        """Return the entry that `ls` gives for `path`, even if its parent cannot be listed."""
        path = self._strip_protocol(path)
        parent, name = posixpath.split(path)
        if not name:
            return {"name": path, "size": 0, "type": "directory"}
        try:
            facts = self._list_facts(parent).get(name)
        except PermissionError:
            if not (facts := self._probe_path(path)):
                raise
        # Some servers omit hidden entries from their listings.
        facts = facts or self._probe_path(path)
        if not facts:
            raise FileNotFoundError(path)
        return self._describe_entry(path, facts)

    def resolve_directory(self, path: str) -> str:
        """Return the server's name for the directory `path`, which most give without links."""
        with suppress(error_perm):
            self.ftp.cwd(path)
            return self.ftp.pwd() or path
        return path

    def put_file(self, lpath: str, rpath: str, **kwargs: Any) -> None:
        """Upload `lpath` in one transfer. fsspec's blocks need REST, which servers may forbid."""
        with Path(lpath).open("rb") as stream:
            self.ftp.storbinary(f"STOR {rpath}", stream)

    def _list_facts(self, directory: str) -> dict[str, _Facts]:
        """Return the facts of each entry of `directory`, by its name."""
        try:
            listing = self._request_listing(directory)
        except error_perm as error:
            if self.info(directory)["type"] != "directory":
                raise NotADirectoryError(directory) from None
            raise PermissionError(f"{directory} cannot be listed: {error}") from None
        return {
            name: facts
            for name, facts in listing
            if name not in (".", "..") and facts.get("type", "").lower() not in ("cdir", "pdir")
        }

    def _request_listing(self, directory: str) -> list[tuple[str, _Facts]]:
        try:
            return list(self.ftp.mlsd(directory))
        except error_perm as error:
            if not str(error).startswith(_UNSUPPORTED_COMMAND_CODES):
                raise
        # LIST may read its argument as a glob or as options, and may succeed for an absent one.
        self.ftp.cwd(directory)
        lines: list[str] = []
        reply = self.ftp.retrlines("LIST", lines.append)
        if "failed to open directory" in reply:  # vsftpd reports this with the code for success.
            raise error_perm(reply)
        return [
            _parse_list_line(line, directory)
            for line in lines
            if line.strip() and not line.startswith("total ")
        ]

    def _describe_entry(self, path: str, facts: _Facts) -> dict[str, Any]:
        """Return fsspec's `info` for `path`, requesting whatever `facts` lacks."""
        entry_type = facts.get("type", "").lower()
        if entry_type != "dir" and not (entry_type == "file" and "size" in facts):
            facts = self._probe_path(path)
            entry_type = facts.get("type", "link")
        if entry_type != "file":
            return {"name": path, "size": 0, "type": "directory" if entry_type == "dir" else "link"}
        info = {"name": path, "size": int(facts["size"]), "type": "file"}
        # The time in a LIST line has no seconds and no zone.
        with suppress(error_perm, ValueError):
            timestamp = facts.get("modify") or self.ftp.sendcmd(f"MDTM {path}")[4:]
            info["mtime"] = datetime.strptime(f"{timestamp[:14]}Z", "%Y%m%d%H%M%S%z")
        return info

    def _probe_path(self, path: str) -> _Facts:
        """Return the facts of `path`, following links; none if it is absent or denied."""
        with suppress(error_perm):
            self.ftp.cwd(path)
            return {"type": "dir"}
        with suppress(error_perm):
            self.ftp.voidcmd("TYPE I")  # SIZE is refused in ASCII mode.
            return {"type": "file", "size": str(self.ftp.size(path))}
        return {}


def _parse_list_line(line: str, directory: str) -> tuple[str, _Facts]:
    """Return the name and the facts in a `line` of a Unix or Windows listing of `directory`."""
    if match := _UNIX_LIST_LINE.fullmatch(line):
        name = match["name"].partition(" -> ")[0] if match["type"] == "l" else match["name"]
        return name, {"type": _UNIX_ENTRY_TYPES.get(match["type"], "link"), "size": match["size"]}
    if match := _WINDOWS_LIST_LINE.fullmatch(line):
        is_directory = match["size"] == "<DIR>"
        return match["name"], {"type": "dir" if is_directory else "file", "size": match["size"]}
    raise InputError(
        f"The FTP listing of {directory} has the line {line!r:.200}, which is in neither the Unix "
        "nor the Windows format. Enable MLSD on the server, or use SFTP."
    )
