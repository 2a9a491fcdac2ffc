"""Spreads a job's segments over idle workers of the same kind.

A helper runs the job's own command on the verdicts found so far, builds its share, and hands back its cache. The
cache goes by content, so a helper that is slow to start, dies or fails only leaves its share to the job's worker.
"""

import time
from collections.abc import Sequence
from pathlib import Path

from onnxtrt_debug.service import jobs
from onnxtrt_debug.service.handshake import Handshake
from onnxtrt_debug.service.jobs import Job
from onnxtrt_debug.service.request import CACHE
from onnxtrt_debug.service.site import Site, ticket

_TIME_TO_START = 5  # seconds that a share may lie in the queue


def divided(sizes: Sequence[int], hands: int) -> list[list[int]]:
    """Positions in shares of about equal size, none empty."""
    shares: list[list[int]] = [[] for _ in range(min(hands, len(sizes)))]
    for position in sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True):
        min(shares, key=lambda share: sum(sizes[i] + 1 for i in share)).append(position)
    return shares


def place(job: Job, *below: object) -> str:
    return jobs.folder(job.id, "shares", job.status.attempts, *below)


class Shares:
    """The side of the job's own worker."""

    def __init__(self, site: Site, job: Job, folder: Path) -> None:
        self._site, self._job, self._cache = site, job, folder / CACHE
        self._handshake = Handshake(folder)
        self._out: list[str] | None = None  # the workflows of the shares that were handed out
        self._since = 0.0
        self.helpers: list[str] = []
        if job.request.fills_folder and "time_budget" not in job.request.options and self._peers():
            self._handshake.open()

    def _peers(self) -> int:
        return sum(member.alive and member.kind == self._job.kind for member in self._site.fleet.members()) - 1

    def tend(self) -> None:
        heard = self._handshake.heard
        if self._out is None and (sizes := heard("sizes")):
            self._hand_out(sizes)
        if self._out is not None and heard("built") and not heard("go-on") and self._collect(self._out):
            self._handshake.say("go-on")

    def _hand_out(self, sizes: list[int]) -> None:
        site, job = self._site, self._job
        taken = len(site.workflows(queue_name=job.kind, status=["ENQUEUED", "PENDING"])) - 1
        own, *others = divided(sizes, 1 + max(self._peers() - taken, 0))
        if others:
            site.store.put({path.name: path for path in self._cache.glob("*.json")}, place(job, "verdicts"))
        names = [f"{job.id}.{job.status.attempts}.{share[0]}" for share in others]
        for name, share in zip(names, others, strict=True):
            site.queues.enqueue(ticket("share", name, job.kind), job.id, job.status.attempts, share)
        self._out, self._since = names, time.monotonic()
        self._handshake.say("share", own)

    def _collect(self, names: list[str]) -> bool:
        site = self._site
        found = site.workflows(workflow_ids=names) if names else []
        awaited = ("PENDING", "ENQUEUED") if time.monotonic() - self._since < _TIME_TO_START else ("PENDING",)
        if any(workflow.status in awaited for workflow in found):
            return False
        for workflow in found:
            engines = place(self._job, workflow.workflow_id.rpartition(".")[2])
            if workflow.status == "ENQUEUED":
                site.queues.cancel_workflow(workflow.workflow_id)
            elif workflow.status == "SUCCESS" and site.store.listing(engines):
                site.store.get(engines, self._cache)
                self.helpers = sorted({*self.helpers, workflow.executor_id})
        return True
