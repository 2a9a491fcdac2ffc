"""Gives the jobs of dead workers to live ones. DBOS does the hand-over, but has to be told who is dead."""

import shutil
from pathlib import Path

from dbos import DBOS

from onnxtrt_debug.service.log import log
from onnxtrt_debug.service.site import Site

MOST_RECOVERIES = 3
_GIVEN_UP = ("ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED")


def reap(site: Site, scratch: Path) -> None:
    """Every worker does this; twice does no harm. `scratch` holds the folders of this machine's workers."""
    # In this order, since a worker announces itself before it takes a job.
    holders = {workflow.executor_id for workflow in site.workflows(status="PENDING")}
    members = site.fleet.members()
    alive = [member for member in members if member.alive]
    if dead := sorted(holders.difference(member.id for member in alive)):
        log.warning("Taking over from %s.", ", ".join(dead))
        lost = site.jobs.running_on(dead)
        DBOS.recover_workflows(dead)
        for job in lost:
            site.jobs.note(job, state="queued", worker=None)
    for member in members:
        if not member.alive:
            shutil.rmtree(scratch / member.id, ignore_errors=True)
    for job in reversed(site.jobs.stranded({member.kind for member in alive})):
        if kinds := [member.kind for member in alive if member.fits(job.request)]:
            site.queues.resume_workflow(job.id, queue_name=(kind := site.least_busy(kinds)))
            site.jobs.move(job, kind)
    if unfinished := sorted(site.jobs.ids(unfinished=True)):
        for workflow in site.workflows(workflow_ids=unfinished, status=list(_GIVEN_UP)):
            why = "lost the database" if workflow.status == "ERROR" else f"died {MOST_RECOVERIES + 1} times"
            site.jobs.end(
                workflow.workflow_id, "failed", f"The job's workers {why}, so it was given up. See their logs."
            )
