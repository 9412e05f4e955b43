"""Where commits outlive their processes."""

import contextlib
import itertools
import os
import struct
import zlib
from pathlib import Path

from halay import _native
from halay._elastic.default_folder import OWNER

#: A mark with the format's version, the commit's number, and the CRC-32 of what follows.
_HEADER = struct.Struct("<8sQI")
_MAGIC = b"halay/s1"


class Store:
    """The last two commits of one state, in a folder that the ranks of a host share."""

    def __init__(self, folder: Path, name: str, is_default: bool) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Commits are pickles, and others may be able to write to the working folder.
        if is_default and (folder.is_symlink() or folder.stat().st_uid != os.getuid()):
            raise PermissionError(f"{folder} belongs to another user")
        self.folder = folder
        self.is_default = is_default
        self._paths = [folder / f"{name}.{half}" for half in ("even", "odd")]
        self._finished = folder / f"{name}.finished"

    def write(self, number: int, content: bytes, writer: int) -> None:
        path = self._paths[number % 2]
        partial = path.with_name(f"{path.name}.{writer}.partial")  # Hosts may share the folder.
        with partial.open("wb") as file:
            file.write(_HEADER.pack(_MAGIC, number, zlib.crc32(content)))
            file.write(content)
        partial.replace(path)
        self._finished.unlink(missing_ok=True)

    def newest(self) -> tuple[int, bytes]:
        """The number and the content of the newest whole commit, or 0 and nothing."""
        commits = [(0, b"")]
        present = [path for path in self._paths if path.exists()]
        for path in present:
            whole = path.read_bytes().ljust(_HEADER.size, b"\0")
            magic, number, checksum = _HEADER.unpack_from(whole)
            content = whole[_HEADER.size :]
            if magic == _MAGIC and zlib.crc32(content) == checksum:
                commits.append((number, content))
            else:
                _native.warn(f"{path} is damaged, and is passed over")
        return max(commits)

    def mark_finished(self) -> None:
        """The training function has returned. The mark stays until the next commit."""
        self._finished.touch()

    @property
    def is_finished(self) -> bool:
        return self._finished.exists()

    @property
    def is_job_finished(self) -> bool:
        """A script may train several states in turn."""
        commits = [*self.folder.glob("*.even"), *self.folder.glob("*.odd")]
        return all(path.with_suffix(".finished").exists() for path in commits)

    def free_archive_number(self) -> int:
        return next(
            number
            for number in itertools.count(1)
            if not any(self._archived(path, number).exists() for path in self._paths)
        )

    def archive(self, number: int) -> Path:
        """Moves the commits to a folder within, and returns it. Hosts may do so at once."""
        for path in *self._paths, self._finished:
            target = self._archived(path, number)
            target.parent.mkdir(exist_ok=True)
            with contextlib.suppress(FileNotFoundError):
                path.rename(target)
        return target.parent

    def paths_to_remove(self) -> list[Path]:
        """What a job removes when it ends well: of a default folder, all and then itself."""
        if not self.is_default:
            return []
        files = [file for path in self._paths for file in self.folder.glob(f"{path.name}*")]
        marks = [self._finished, self.folder / OWNER]
        return [*dict.fromkeys([*self._paths, *files]), *marks, self.folder]

    def _archived(self, path: Path, number: int) -> Path:
        return self.folder / f"finished-{number}" / path.name
