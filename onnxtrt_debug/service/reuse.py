"""Answers a request from the results of an identical one."""

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import asdict
from typing import Any

from onnxtrt_debug.service.request import Request
from onnxtrt_debug.service.site import Site


def digest_of(request: Request, contents: Mapping[str, str]) -> str:
    """What the answer depends on, besides the kind of worker. `contents` has the digest of each upload."""
    asked = {name: value for name, value in asdict(request).items() if name not in ("tensorrt", "gpu", "fresh")}
    return hashlib.sha256(json.dumps([asked, contents], sort_keys=True).encode()).hexdigest()


def reused(site: Site, request: Request, digest: str, kinds: Collection[str], results: str) -> dict[str, Any] | None:
    """The record of a finished job, after its files were copied to `results`; the job outlives its twin."""
    # With a time budget, the answer depends on the moment too.
    twin = None if request.fresh or "time_budget" in request.options else site.jobs.twin(digest, kinds)
    if twin is None:
        return None
    try:
        whole = site.store.copy(twin.results, results) == twin.status.files
    except FileNotFoundError:  # it is being deleted
        whole = False
    if not whole:
        site.store.remove(results)
        return None
    kept = {name: getattr(twin.status, name) for name in ("state", "exit_code", "summary", "files")}
    return {**kept, "kind": twin.kind, "cached": True}
