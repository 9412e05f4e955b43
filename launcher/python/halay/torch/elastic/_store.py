"""Where commits outlive their processes."""

import contextlib
import itertools
import os
import struct
import tempfile
import zlib
from pathlib import Path

from halay import _native

#: A mark with the format's version, the commit's number, and the CRC-32 of what follows.
_HEADER = struct.Struct("<8sQI")
_MARK = b"halay/s1"


class Store:
    """The last two commits of one state, in a folder that the ranks of a host share."""

    def __init__(self, folder: Path, name: str, is_temporary: bool) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Commits are pickles, and anyone can make a folder among the temporary ones.
        if is_temporary and (folder.is_symlink() or folder.stat().st_uid != os.getuid()):
            raise PermissionError(f"{folder} belongs to another user")
        self.folder = folder
        self.is_temporary = is_temporary
        self._paths = [folder / f"{name}.{half}" for half in ("even", "odd")]
        self._finished = folder / f"{name}.finished"

    @classmethod
    def for_this_job(cls, name: str) -> "Store | None":
        """None if nothing would restart the job."""
        if folder := os.environ.get("HALAY_STATE_DIR"):
            return cls(Path(folder), name, is_temporary=False)
        if folder := os.environ.get("HALAY_JOB_FOLDER"):  # It outlasts a requeue.
            return cls(Path(folder, "commits"), name, is_temporary=True)
        if job := os.environ.get("HALAY_JOB_ID"):
            return cls(Path(tempfile.gettempdir(), f"halay-{job}"), name, is_temporary=True)
        return None

    def write(self, number: int, content: bytes, writer: int) -> None:
        path = self._paths[number % 2]
        partial = path.with_name(f"{path.name}.{writer}.partial")  # Hosts may share the folder.
        with partial.open("wb") as file:
            file.write(_HEADER.pack(_MARK, number, zlib.crc32(content)))
            file.write(content)
        partial.replace(path)
        self._finished.unlink(missing_ok=True)

    def newest(self) -> tuple[int, bytes]:
        """The number and the content of the newest whole commit, or 0 and nothing."""
        commits = [(0, b"")]
        present = [path for path in self._paths if path.exists()]
        for path in present:
            whole = path.read_bytes().ljust(_HEADER.size, b"\0")
            mark, number, checksum = _HEADER.unpack_from(whole)
            content = whole[_HEADER.size :]
            if mark == _MARK and zlib.crc32(content) == checksum:
                commits.append((number, content))
            else:
                _native.warn(f"{path} is damaged, and is passed over")
        return max(commits)

    def mark_finished(self) -> None:
        """Until the next commit."""
        self._finished.touch()

    @property
    def is_finished(self) -> bool:
        return self._finished.exists()

    def free_archive_number(self) -> int:
        return next(n for n in itertools.count(1) if not self._archived(self._finished, n).exists())

    def archive(self, number: int) -> Path:
        """Moves the commits to a folder within, and returns it. Hosts may do so at once."""
        for path in *self._paths, self._finished:
            target = self._archived(path, number)
            target.parent.mkdir(exist_ok=True)
            with contextlib.suppress(FileNotFoundError):
                path.rename(target)
        return target.parent

    def leftovers(self) -> list[Path]:
        """Its files, and then its folder."""
        files = [file for path in self._paths for file in self.folder.glob(f"{path.name}*")]
        return [*dict.fromkeys([*self._paths, *files]), self._finished, self.folder]

    def _archived(self, path: Path, number: int) -> Path:
        return self.folder / f"finished-{number}" / path.name
