"""Streams a log through the catalogue, and divides it into runs."""

import re
from collections.abc import Iterator
from itertools import compress, repeat

from onnxtrt_debug.causes import Phase
from onnxtrt_debug.triage.meaning import Meaning, meaning_of
from onnxtrt_debug.triage.records import LONGEST_RECORD, Batch, batches, clock, split
from onnxtrt_debug.triage.run import Run
from onnxtrt_debug.triage.source import Source
from onnxtrt_debug.triage.tally import Tally

_TACTIC_WARNINGS = ("tactic-skipped", "tactic-failed")
_DIGIT = re.compile(rb"[0-9]")
_ZEROS = bytes.maketrans(b"123456789abcdef", b"0" * 15)
_BOUNDARIES = frozenset({"banner", "model_header", "passed", "failed"})


class Reader:
    """Reads one log. `tally` and `tools` are about the whole of it."""

    def __init__(self, *, detailed: bool) -> None:
        self.tally = Tally()
        self.tools: dict[str, None] = {}
        self._detailed = detailed
        self._run = Run(1, detailed=detailed)

    def runs(self, source: Source) -> Iterator[Run]:
        """Each run, once it has ended."""
        for batch in batches(source.chunks()):
            yield from self._read(batch)
        yield self._run

    def _read(self, batch: Batch) -> Iterator[Run]:
        lines, records, glued = batch
        # Records that differ only in decimal or hex digits are matched once.
        forms = list(map(bytes.translate, records, repeat(_ZEROS)))
        samples = dict(zip(forms, records, strict=True))
        meanings = dict(zip(samples, map(meaning_of, samples.values()), strict=True))
        for each in set(meanings.values()):
            self.tools |= dict.fromkeys(each.tools)
        # Most mean nothing, and are dropped in bulk.
        telling = {
            form
            for form, each in meanings.items()
            if each.telling or len(form) > LONGEST_RECORD or (not each.severity and _DIGIT.search(samples[form]))
        }
        for line, record, form in compress(zip(lines, records, forms, strict=False), map(telling.__contains__, forms)):
            each = meanings[form]
            if not each.severity and record != samples[form]:  # "exit code 137" and "exit code 127" differ
                each = meaning_of(record)
            if not glued and ("glued" in each.signs or len(record) > LONGEST_RECORD):
                yield from self._read(split(line, record))
                continue
            sheet = self._run.sheet
            enters = each.enters if each.enters != sheet.phase and each.severity != "error" else None
            if enters or (each.eventful and not _BOUNDARIES.isdisjoint(each.signs)):
                if self._begins_run(enters, each.signs):
                    yield self._run
                    self._run = Run(line, detailed=self._detailed)
                self._run.announced |= "banner" in each.signs
                self._run.read_model |= "model_header" in each.signs
                sheet = self._run.sheet
                if enters:
                    sheet.enter(enters, line)
            if sheet.wants_clock:
                sheet.tick(record)
            for name in each.facts:
                sheet.note(name, line, record)
            if each.eventful:
                self._event(line, record, each, glued)
        self._run.last_record = next((r for r in reversed(records[-8:]) if clock(r) is not None), self._run.last_record)

    def _begins_run(self, enters: Phase | None, signs: frozenset[str]) -> bool:
        run = self._run
        if run.verdict:
            return enters not in ("deserialize", "run")
        if "banner" in signs:
            return bool(run.announced or run.success or run.failures or run.in_trouble)
        # With no banner, turning to a model again is the sign of another attempt.
        again = (
            enters == "load" or (enters == "parse" and run.sheet.phase) or ("model_header" in signs and run.read_model)
        )
        return bool(again and not run.announced and (run.success or run.in_trouble))

    def _event(self, line: int, record: bytes, each: Meaning, glued: bool) -> None:
        run, signs = self._run, each.signs
        warnings = each.warnings if glued else each.warnings[:1]
        tactical = False
        for kind, counts in warnings:
            if kind in _TACTIC_WARNINGS:
                if tactical:
                    continue
                tactical = True
                run.skip_tactic(line, record, for_memory=kind == "tactic-skipped")
            self.tally.add(kind, line, record, run.sheet, counts=counts)
        if "report_code" in signs and run.finish_error(line, record):
            return
        if "harmless" in signs or tactical or (warnings and not (glued and each.has_cause)):
            pass
        elif self._is_error(each, glued):
            run.error(line, record, each)
        elif each.severity == "warning" and not signs & {"retry", "consequence"}:
            self.tally.add_unknown(line, record)
        if each.has_signs:
            run.see(line, record, each)

    @staticmethod
    def _is_error(each: Meaning, glued: bool) -> bool:
        if each.severity is None:
            return each.has_cause or "exception" in each.signs
        # Where newlines were lost, a message with no prefix hangs on to the record before it.
        return each.severity == "error" or (
            each.has_cause and ((glued and not each.facts) or "fatal_warning" in each.signs)
        )
