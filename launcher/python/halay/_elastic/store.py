"""The files in which commits are stored."""

import contextlib
import itertools
import os
import struct
import zlib
from pathlib import Path

from halay import _native
from halay._elastic.default_folder import OWNER

#: A file's header holds the magic bytes with the format's version, the commit's number, and the
#: CRC-32 of the content.
_HEADER = struct.Struct("<8sQI")
_MAGIC = b"halay/s1"


class Store:
    """Keeps the last two commits of one state, in a folder that the ranks of a host share."""

    def __init__(self, folder: Path, name: str, is_default: bool) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Loading a pickle can run code, and other users may be able to write to the working folder.
        if is_default and (folder.is_symlink() or folder.stat().st_uid != os.getuid()):
            raise PermissionError(f"{folder} belongs to another user")
        self.folder = folder
        self.is_default = is_default
        self._paths = [folder / f"{name}.{half}" for half in ("even", "odd")]
        self._finished = folder / f"{name}.finished"

    def write(self, number: int, content: bytes, writer: int) -> None:
        path = self._paths[number % 2]
        # The writer's rank is in the name because several hosts may share the folder.
        partial = path.with_name(f"{path.name}.{writer}.partial")
        with partial.open("wb") as file:
            file.write(_HEADER.pack(_MAGIC, number, zlib.crc32(content)))
            file.write(content)
        partial.replace(path)
        self._finished.unlink(missing_ok=True)

    def newest(self) -> tuple[int, bytes]:
        """Returns the number and content of the newest undamaged commit, or 0 and no bytes."""
        commits = [(0, b"")]
        present = [path for path in self._paths if path.exists()]
        for path in present:
            whole = path.read_bytes().ljust(_HEADER.size, b"\0")
            magic, number, checksum = _HEADER.unpack_from(whole)
            content = whole[_HEADER.size :]
            if magic == _MAGIC and zlib.crc32(content) == checksum:
                commits.append((number, content))
            else:
                _native.warn(f"{path} is damaged, and is skipped")
        return max(commits)

    def mark_finished(self) -> None:
        """Records that the training function has returned. The next commit removes the record."""
        self._finished.touch()

    @property
    def is_finished(self) -> bool:
        return self._finished.exists()

    @property
    def is_job_finished(self) -> bool:
        """Whether every state in the folder is finished. A script may train several in turn."""
        commits = [*self.folder.glob("*.even"), *self.folder.glob("*.odd")]
        return all(path.with_suffix(".finished").exists() for path in commits)

    def free_archive_number(self) -> int:
        return next(
            number
            for number in itertools.count(1)
            if not any(self._archived(path, number).exists() for path in self._paths)
        )

    def archive(self, number: int) -> Path:
        """Moves the commits to a subfolder, and returns it. Several hosts may call this at once."""
        for path in *self._paths, self._finished:
            target = self._archived(path, number)
            target.parent.mkdir(exist_ok=True)
            with contextlib.suppress(FileNotFoundError):
                path.rename(target)
        return target.parent

    def paths_to_remove(self) -> list[Path]:
        """Returns the files, and then the folder, that a successful job removes.

        Nothing is removed from a folder that the user has named.
        """
        if not self.is_default:
            return []
        files = [file for path in self._paths for file in self.folder.glob(f"{path.name}*")]
        marks = [self._finished, self.folder / OWNER]
        return [*dict.fromkeys([*self._paths, *files]), *marks, self.folder]

    def _archived(self, path: Path, number: int) -> Path:
        return self.folder / f"finished-{number}" / path.name
