"""What a worker does with a job, or with a share of one."""

import contextlib
import json
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sqlalchemy.exc import SQLAlchemyError

from onnxtrt_debug.errors import Error
from onnxtrt_debug.process import how_it_ended
from onnxtrt_debug.service import jobs, outcomes, running, shares
from onnxtrt_debug.service.fleet import Member
from onnxtrt_debug.service.handshake import Handshake
from onnxtrt_debug.service.jobs import Job
from onnxtrt_debug.service.log import log
from onnxtrt_debug.service.request import CACHE, IN, OUT
from onnxtrt_debug.service.reuse import reused
from onnxtrt_debug.service.site import Site
from onnxtrt_debug.service.store import is_full
from onnxtrt_debug.text import printable

_FULL = "The worker's disk or the store is full, so the job was stopped. Make room, and submit it again."


class _Dropped(Exception):
    """The job was cancelled or taken over, or this worker is stopping."""


@dataclass
class Attempts:
    site: Site
    member: Member
    scratch: Path
    stopping: threading.Event = field(default_factory=threading.Event)
    busy: threading.Lock = field(default_factory=threading.Lock)

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        with self.busy, contextlib.suppress(_Dropped):
            yield
        if self.stopping.is_set():
            threading.Event().wait()  # the workflow must stay unfinished, so that another worker gets it

    def job(self, job_id: str) -> None:
        site = self.site
        with self._turn():
            if self.stopping.is_set() or not (job := site.jobs.claim(job_id, self.member.id, self.member.kind)):
                return
            log.info("%s: %s %s", job.id, job.request.command, printable(job.request.name))
            try:
                record = reused(site, job.request, job.digest, [job.kind], job.results) or self._run(job)
            except (_Dropped, SQLAlchemyError):
                raise
            except Exception as error:  # each kind of store has errors of its own
                why = str(error) if isinstance(error, Error) else f"The worker failed: {error!r}. Submit it again."
                record = {"state": "failed", "exit_code": 3, "summary": _FULL if is_full(error) else printable(why)}
            if record["state"] == "failed":
                site.discard(job.results)
            if site.jobs.finish(job, **record):
                log.info("%s: %s. %s", job.id, record["state"], record["summary"])
                site.discard_inputs(job.id)
            else:
                site.discard(job.results)

    @contextlib.contextmanager
    def _folder(self, job: Job) -> Iterator[Path]:
        self.scratch.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.scratch, ignore_cleanup_errors=True) as name:
            self.site.store.get(jobs.folder(job.id, IN), Path(name, IN))
            if job.request.job:
                self.site.store.get(jobs.folder(job.id, "earlier"), Path(name, OUT))
            yield Path(name)

    def _check_held(self, job: Job) -> None:
        with contextlib.suppress(SQLAlchemyError):  # a job goes on while the database is away
            if self.stopping.is_set() or not self.site.jobs.is_held(job):
                raise _Dropped

    def _run(self, job: Job) -> dict[str, Any]:
        site = self.site
        with self._folder(job) as folder:
            shared = shares.Shares(site, job, folder)

            def tick(progress: list[str]) -> None:
                self._check_held(job)
                with contextlib.suppress(SQLAlchemyError):
                    shared.tend()
                    if progress != job.status.progress and site.jobs.note(job, progress=progress):
                        job.status.progress = progress

            ended = running.run(job.request, folder, site.settings, tick)
            if not 0 <= ended.code <= 3 and self.stopping.wait(2):  # one signal stopped both it and us
                raise _Dropped
            record = {"progress": ended.progress, "helpers": shared.helpers}
            if not ended.output or ended.code not in (0, 1, 3):
                last = "".join(f", after: {line}" for line in ended.progress[-1:])
                why = ended.error or f"The job's process ended with {how_it_ended(ended.code)}{last}"
                return {**record, "state": "failed", "exit_code": 2 if ended.code == 2 else 3, "summary": why}
            summary = outcomes.conclude(job.request.command, json.loads(ended.output), folder / OUT)
            files = _files(folder / OUT)
            site.store.put(files, job.results)
            sizes = {name: path.stat().st_size for name, path in files.items()}
            return {**record, "state": "succeeded", "exit_code": ended.code, "summary": summary, "files": sizes}

    def share(self, job_id: str, attempt: int, positions: list[int]) -> None:
        site = self.site
        with self._turn():
            if not (job := site.jobs.get(job_id)) or job.status.attempts != attempt:
                return
            self._check_held(job)
            log.info("%s: helping with its segments", job.id)
            with contextlib.suppress(Error, OSError), self._folder(job) as folder:
                site.store.get(shares.place(job, "verdicts"), folder / CACHE)
                (handshake := Handshake(folder)).open()
                handshake.say("share", positions)
                handshake.say("go-on", [])
                running.run(job.request, folder, site.settings, lambda progress: self._check_held(job))
                if handshake.heard("built"):
                    site.store.put(_files(folder / CACHE), shares.place(job, positions[0]))


def _files(folder: Path) -> dict[str, Path]:
    return {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}
