"""A trace of one rank's operations, which Perfetto and chrome://tracing open."""

import json
import os
import threading
from pathlib import Path

from halay import _native


class Timeline:
    """Writes a trace with one track for each operation name.

    Viewers can open the file even if the job dies before `close`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if Path(path).is_file():
            with Path(path).open("rb") as earlier:
                start = b"".join(earlier.read(64).split())
            # Only a timeline that halay or Horovod wrote may be overwritten.
            if start and not start.startswith((b'[{"ph":', b'[{"name":"process_name"')):
                raise ValueError(f"{path} is not a timeline, and would be overwritten")
        self._file = Path(path).open("w", buffering=1)  # noqa: SIM115
        self._file.write('[{"ph":"M","name":"process_name","pid":0,"args":{"name":"rank 0"}}\n')
        self._start = _native.now()
        self._tracks: dict[str, int] = {}
        self._lock = threading.Lock()

    def record(self, name: str, signature: str, submitted: int, outcome: _native.Outcome) -> None:
        """Adds two events: the wait for the other ranks, and the exchange itself."""
        times = submitted, outcome.matched_nanoseconds, outcome.ended_nanoseconds
        with self._lock:
            if self._file.closed or submitted < self._start:
                return
            if name not in self._tracks:
                self._tracks[name] = len(self._tracks) + 1
                self._write(ph="M", name="thread_name", tid=self._tracks[name], args={"name": name})
            for phase, begin, end in ("negotiate", *times[:2]), (signature.split()[0], *times[1:]):
                self._write(
                    ph="X",
                    name=phase,
                    tid=self._tracks[name],
                    ts=(begin - self._start) / 1000,
                    dur=(end - begin) / 1000,
                    args={"what": signature},
                )

    def close(self) -> None:
        with self._lock, self._file:
            self._file.write("]\n")

    def _write(self, **event: object) -> None:
        self._file.write(f",{json.dumps(event | {'pid': 0})}\n")
