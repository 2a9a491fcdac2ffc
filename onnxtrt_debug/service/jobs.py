"""The record of each job. A worker's writes count only while its attempt is the job's current one."""

import secrets
import time
from collections.abc import Collection
from dataclasses import asdict, fields
from typing import Any

import sqlalchemy as sa

from onnxtrt_debug.service.database import jobs, now
from onnxtrt_debug.service.request import Request
from onnxtrt_debug.service.status import UNFINISHED, Status


def new_id() -> str:
    """Ids sort by age."""
    return f"{time.time_ns() // 10**6:011x}{secrets.token_hex(5)}"


def age(job_id: str) -> float:
    return time.time() - int(job_id[:11], 16) / 1000


def folder(job_id: str, *below: object) -> str:
    """A job's place in the store."""
    return "/".join(["jobs", job_id, *map(str, below)])


class Job:
    def __init__(self, row: sa.RowMapping) -> None:
        self.id: str = row["id"]
        self.kind: str = row["kind"]
        self.digest: str = row["digest"]
        self.request = Request(**row["request"])
        stored = {field.name: row[field.name] for field in fields(Status) if field.name in row}
        self.status = Status(command=self.request.command, name=self.request.name, **stored)

    @property
    def results(self) -> str:
        return folder(self.id, "out", self.status.attempts)


class Jobs:
    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine
        self._now = now(engine)

    def _select(self, *conditions: sa.ColumnElement[bool], limit: int | None = None) -> list[Job]:
        query = jobs.select().where(*conditions).order_by(jobs.c.id.desc()).limit(limit)
        with self._engine.connect() as connection:
            return [Job(row) for row in connection.execute(query).mappings()]

    def _update(self, *conditions: sa.ColumnElement[bool], **values: Any) -> list[Job]:
        with self._engine.begin() as connection:
            changed = connection.execute(jobs.update().where(*conditions).values(**values).returning(jobs))
            return [Job(row) for row in changed.mappings()]

    def get(self, job_id: str) -> Job | None:
        return next(iter(self._select(jobs.c.id == job_id)), None)

    def newest(self, limit: int, state: str | None = None, before: str | None = None) -> list[Job]:
        conditions = [*([jobs.c.state == state] if state else []), *([jobs.c.id < before] if before else [])]
        return self._select(*conditions, limit=limit)

    def stranded(self, kinds: Collection[str]) -> list[Job]:
        """Those that wait for none of these kinds of worker."""
        return self._select(jobs.c.state.in_(UNFINISHED), jobs.c.kind.not_in(kinds))

    def running_on(self, workers: Collection[str]) -> list[Job]:
        return self._select(jobs.c.state == "running", jobs.c.worker.in_(workers))

    def expired(self, seconds: float) -> list[Job]:
        return self._select(jobs.c.finished < self._now - seconds, limit=1000)

    def twin(self, digest: str, kinds: Collection[str]) -> Job | None:
        """A job that gave a conclusive answer to the same request."""
        same = (jobs.c.digest == digest, jobs.c.kind.in_(kinds), jobs.c.state == "succeeded", jobs.c.exit_code < 2)
        return next(iter(self._select(*same, limit=1)), None)

    def ids(self, unfinished: bool = False) -> set[str]:
        query = sa.select(jobs.c.id).where(jobs.c.state.in_(UNFINISHED) if unfinished else sa.true())
        with self._engine.connect() as connection:
            return set(connection.scalars(query))

    def counts(self, column: str, *states: str) -> dict[str, int]:
        query = sa.select(jobs.c[column], sa.func.count()).where(jobs.c.state.in_(states)).group_by(jobs.c[column])
        with self._engine.connect() as connection:
            return {row[0]: row[1] for row in connection.execute(query)}

    def add(self, connection: sa.Connection, job_id: str, request: Request, **values: Any) -> None:
        finished = None if values["state"] in UNFINISHED else self._now
        connection.execute(
            jobs.insert().values(id=job_id, request=asdict(request), created=self._now, finished=finished, **values)
        )

    def claim(self, job_id: str, worker: str, kind: str) -> Job | None:
        """Starts a new attempt, which ends any earlier one. None if the job is over."""
        fresh = {
            "state": "running",
            "attempts": jobs.c.attempts + 1,
            "started": self._now,
            "progress": [],
            "helpers": [],
        }
        claimed = self._update(jobs.c.id == job_id, jobs.c.state.in_(UNFINISHED), worker=worker, kind=kind, **fresh)
        return next(iter(claimed), None)

    def _held(self, job: Job) -> sa.ColumnElement[bool]:
        return (jobs.c.id == job.id) & (jobs.c.attempts == job.status.attempts) & (jobs.c.state == "running")

    def is_held(self, job: Job) -> bool:
        return bool(self._select(self._held(job)))

    def note(self, job: Job, **values: Any) -> bool:
        return bool(self._update(self._held(job), **values))

    def finish(self, job: Job, **values: Any) -> bool:
        return self.note(job, finished=self._now, **values)

    def end(self, job_id: str, state: str, summary: str) -> None:
        """Ends a job whoever has it, unless it is over."""
        values = {"state": state, "summary": summary, "exit_code": 3, "finished": self._now}
        self._update(jobs.c.id == job_id, jobs.c.state.in_(UNFINISHED), **values)

    def move(self, job: Job, kind: str) -> None:
        self._update(jobs.c.id == job.id, jobs.c.attempts == job.status.attempts, kind=kind)

    def delete(self, job_id: str) -> None:
        with self._engine.begin() as connection:
            connection.execute(jobs.delete().filter_by(id=job_id))
