"""Runs a job in the background, so that a test can signal its ranks."""

import contextlib
import os
import signal
import time
from pathlib import Path

import rig

# These settings use all that a resume must restore: dropout, augmentation, Adam, accumulation and a
# schedule.
SETTINGS = {"model": "mnist-cnn", "optimizer": "adam", "global_batch": 7, "accumulate": 2}
SETTINGS |= {"augment": "crop,flip", "lr_schedule": "cosine", "steps": 200, "no_eval": True}
SETTINGS |= {"warmup_steps": 30}
ENDLESS = {"steps": 10**6}


def train_line(data, out, **changes):
    return [rig.HALAY, "train", *rig.flags(data=data, out=out, **SETTINGS | changes)]


def eventually(condition, seconds=120):
    """Waits until `condition` returns a true value. Only a failing test reaches the time limit."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        pause()
    return value


def pause():
    time.sleep(0.005)


def steps_in(out):
    path = out / "metrics.jsonl"
    return path.read_text().count('"event":"step"') if path.exists() else 0


def last_checkpoint(out):
    return max(int(path.stem[5:]) for path in out.glob("checkpoints/*.safetensors"))


def assert_same_run(first, second):
    assert rig.losses(first) == rig.losses(second)
    assert (first / "model.safetensors").read_bytes() == (second / "model.safetensors").read_bytes()


class Job:
    """A background job. Its processes are found by a variable in their environment."""

    def __init__(self, command, folder, env=None):
        self.mark = f"HALAY_TEST_JOB={folder}"
        self.log_path = folder / "job.log"
        with self.log_path.open("w") as log:
            env = {"HALAY_TEST_JOB": folder} | (env or {})
            self.process = rig.start(command, env, stdout=log, stderr=log)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.wait()

    def processes(self):
        found = {}
        for path in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                settings = path.read_text(errors="replace").split("\0")
                if self.mark in settings:
                    found[int(path.parent.name)] = settings
        return found

    def pid_of(self, rank):
        """Returns the rank's own process, and not its shell or that shell's `sleep`."""
        setting = f"PMIX_RANK={rank}"
        found = [pid for pid, settings in self.processes().items() if setting in settings]
        lines = {pid: Path(f"/proc/{pid}/cmdline").read_text() for pid in found}
        return min(
            pid
            for pid in found
            if "RANK_SCRIPT" not in lines[pid] and lines[pid] != "sleep\x0010\0"
        )

    def signal_rank(self, rank, number):
        os.kill(self.pid_of(rank), number)

    def log(self):
        return self.log_path.read_text()

    def wait_for(self, condition):
        eventually(lambda: condition() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log()

    def shared_files(self):
        maps = "".join(Path(f"/proc/{pid}/maps").read_text() for pid in self.processes())
        return {Path(word) for word in maps.split() if word.startswith("/dev/shm/")}

    def command_lines(self):
        lines = []
        for pid in self.processes():
            with contextlib.suppress(OSError):
                lines.append(Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " "))
        return lines

    def finish(self, foreign=()):
        """Waits for the job. No process may remain, unless its command has a word in `foreign`."""

        def left():
            return [line for line in self.command_lines() if not any(w in line for w in foreign)]

        status = self.process.wait(rig.LIMIT_SECONDS)
        with contextlib.suppress(AssertionError):
            eventually(lambda: not left(), seconds=30)
        assert left() == []
        return rig.Outcome(status, "", self.log())
