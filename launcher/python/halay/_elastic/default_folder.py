"""The folder for commits when HALAY_STATE_DIR names none: one that the same command finds again."""

import contextlib
import fcntl
import functools
import hashlib
import os
import sys
from pathlib import Path

#: A file that holds the id of the job, which keeps it locked while it runs.
OWNER = "owner"
_PREFIX = ".halay-commits-"
_MAX_IDENTICAL_JOBS = 1000


def _command_digest() -> str:
    """An edited script is another experiment, and so is another task of a job array."""
    digest = hashlib.sha256()
    for part in str(Path.cwd()), os.environ.get("SLURM_ARRAY_TASK_ID", ""), *sys.orig_argv[1:]:
        digest.update(os.fsencode(part) + b"\0")
    if Path(sys.argv[0]).is_file():
        digest.update(Path(sys.argv[0]).read_bytes())
    return digest.hexdigest()[:16]


def _try_lock(folder: Path, job: str) -> bool:
    """False if a running job has it, or another user."""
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
    """Where the job's earlier launches were, even if the script was edited since."""
    found = []
    for owner in parent.glob(f"{_PREFIX}*/{OWNER}") if job else ():
        with contextlib.suppress(OSError):
            found += [owner.parent] if owner.read_text() == job else []
    return found


@functools.cache
def default_folder() -> Path:
    """For rank 0, which holds it until it ends."""
    parent = Path.cwd() if os.access(".", os.W_OK) else Path.home() / ".local/state/halay"
    job, name = os.environ.get("HALAY_JOB_ID", ""), _PREFIX + _command_digest()
    usual = [parent / f"{name}-{number}" for number in range(1, _MAX_IDENTICAL_JOBS)]
    stopped = sorted({commit.parent for commit in parent.glob(f"{name}-*/*.odd")})
    for folder in _folders_of(job, parent) + stopped + usual:
        if _try_lock(folder, job):
            return folder
    raise RuntimeError("too many jobs run this command here; give each its own HALAY_STATE_DIR")
