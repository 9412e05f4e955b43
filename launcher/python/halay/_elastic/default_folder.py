"""Chooses the folder for commits when HALAY_STATE_DIR is not set.

The folder's name is derived from the command, so the same command finds it again.
"""

import contextlib
import fcntl
import functools
import hashlib
import os
import sys
from pathlib import Path

#: The name of the file that holds the job's id. The job keeps it locked while it runs.
OWNER = "owner"
_PREFIX = ".halay-commits-"
_MAX_IDENTICAL_JOBS = 1000


def _command_digest() -> str:
    """Hashes the command. An edited script, or another task of a job array, gets another digest."""
    digest = hashlib.sha256()
    for part in str(Path.cwd()), os.environ.get("SLURM_ARRAY_TASK_ID", ""), *sys.orig_argv[1:]:
        digest.update(os.fsencode(part) + b"\0")
    if Path(sys.argv[0]).is_file():
        digest.update(Path(sys.argv[0]).read_bytes())
    return digest.hexdigest()[:16]


def _try_lock(folder: Path, job: str) -> bool:
    """Locks the folder for this job. Returns False if a running job or another user has it."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        return False
    descriptor = os.open(folder / OWNER, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        os.close(descriptor)
        return False
    except OSError:
        pass  # The file system has no locks.
    os.ftruncate(descriptor, 0)
    os.write(descriptor, job.encode())
    return True


def _folders_of(job: str, parent: Path) -> list[Path]:
    """Returns the folders that this job's earlier launches used, even if the script has changed."""
    found = []
    for owner in parent.glob(f"{_PREFIX}*/{OWNER}") if job else ():
        with contextlib.suppress(OSError):
            found += [owner.parent] if owner.read_text() == job else []
    return found


@functools.cache
def default_folder() -> Path:
    """Returns a folder, locked until this process exits. Only rank 0 calls it."""
    parent = Path.cwd() if os.access(".", os.W_OK) else Path.home() / ".local/state/halay"
    job, name = os.environ.get("HALAY_JOB_ID", ""), _PREFIX + _command_digest()
    usual = [parent / f"{name}-{number}" for number in range(1, _MAX_IDENTICAL_JOBS)]
    stopped = sorted({commit.parent for commit in parent.glob(f"{name}-*/*.odd")})
    for folder in _folders_of(job, parent) + stopped + usual:
        if _try_lock(folder, job):
            return folder
    raise RuntimeError(
        "too many jobs run this command in this folder; give each its own HALAY_STATE_DIR"
    )
