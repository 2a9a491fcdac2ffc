"""The pool of TensorRT workers of one run: it chooses the backend, starts workers when needed, and lends them out."""

import contextlib
import itertools
import os
import queue
import sys
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path

import msgspec

from onnxtrt_debug import process
from onnxtrt_debug.backends.features import Features
from onnxtrt_debug.backends.oracle import Budget, OutOfTime
from onnxtrt_debug.backends.spare_engines import SpareEngines
from onnxtrt_debug.backends.worker.protocol import Message
from onnxtrt_debug.backends.worker_process import Lost, Placement, Worker, check_interpreter, find_interpreter
from onnxtrt_debug.causes.machine import Trouble, trouble_in
from onnxtrt_debug.errors import Error, InputError, UnavailableError

_START_TIMEOUT = 120.0
_MOST_DEFAULT_JOBS = 4


def default_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_DEFAULT_JOBS)


class Workers:
    """Up to `jobs` workers, started when first needed. Use it as a context manager."""

    def __init__(
        self,
        scratch: Path,
        plugins: Sequence[str | Path] = (),
        timeout: float = 600.0,
        jobs: int | None = 1,
        budget: Budget | None = None,
        python: str | Path | None = None,
    ) -> None:
        """With None for `jobs`, the number of cores decides how many parse at once, and `builders` how many build."""
        for plugin in plugins:
            if not Path(plugin).is_file():
                raise InputError(f"The plugin library {plugin} does not exist. Check the path.")
        self.scratch = scratch
        self.plugins = [os.path.abspath(plugin) for plugin in plugins]
        self.timeout = timeout
        self.jobs = jobs or default_jobs()
        self.budget = budget or Budget()
        self.python = find_interpreter(python) if python else sys.executable
        self.spare_engines = SpareEngines()
        self.repeated: set[Hashable] = set()  # the kinds of failure that came again in a fresh worker
        self.unrepeated: list[str] = []  # the messages of those that did not
        self.parser_crashes: set[Hashable] = set()  # each kind of crash, with its node, that has ended a worker
        self._given_jobs = jobs
        self._features: Features | None = None
        self._idle: list[Worker] = []
        self._all: set[Worker] = set()
        self._lock = threading.RLock()
        self._turns = threading.Semaphore(self.jobs)
        self._gpu_turns: queue.LifoQueue[int] = queue.LifoQueue()  # the GPU of each builder that may start now
        self._questions: dict[str, threading.Lock] = {}
        self._warming: threading.Thread | None = None
        self._spare: threading.Thread | None = None
        self._numbers = itertools.count()
        self._closed = False

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *error: object) -> None:
        self._closed = True
        for worker in list(self._all):
            process.kill(worker.process)
        for worker in list(self._all):
            worker.close()
        for thread in filter(None, (self._warming, self._spare)):
            thread.join()  # one that is still inside a native library when Python ends aborts the process

    @property
    def features(self) -> Features:
        """Starts the first TensorRT that can start here."""
        with self._lock:
            if self._features is None:
                self._features = self._choose_backend()
                if self._given_jobs is None and self._features.has_timing_cache:
                    self.jobs = 1  # a worker of classic TensorRT takes far longer to start than to parse
                    self._turns = threading.Semaphore(1)
                for gpu in reversed(builders_gpus(self._features, self._given_jobs)):
                    self._gpu_turns.put(gpu)
            return self._features

    @property
    def builders(self) -> int:
        """How many engines are built at once."""
        return len(builders_gpus(self.features, self._given_jobs))

    def warm_up(self) -> None:
        """Starts TensorRT in the background, while the model loads."""
        self._warming = _in_background(lambda: self.features)

    def add_spare(self) -> None:
        """Starts a second worker in the background, for work that is about to come."""
        if self._spare is None and len(self._all) < min(self.jobs, 2):
            self._spare = _in_background(lambda: self._idle.insert(0, self._started(Placement())))

    def temporary(self, suffix: str) -> Path:
        return self.scratch / f"{next(self._numbers)}{suffix}"

    def asking(self, key: str) -> threading.Lock:
        """Held while a question is put, so that a second thread with the same one waits for the answer."""
        return self._questions.setdefault(key, threading.Lock())

    @contextlib.contextmanager
    def turn(self, builds: bool) -> Iterator[int]:
        """Waits until a probe may start. Gives the GPU that it is to use."""
        is_timed = self.features.has_timing_cache  # then the GPUs limit the builders, and the cores do not
        if not builds:
            with self._turns:
                yield 0
            return
        gpu = self._gpu_turns.get()
        try:
            with contextlib.nullcontext() if is_timed else self._turns:
                yield gpu
        finally:
            self._gpu_turns.put(gpu)

    @contextlib.contextmanager
    def borrowed(
        self, without_tf32: bool = False, gpu: int = 0, fresh: bool = False, malloc_perturb: int = 0
    ) -> Iterator[Worker]:
        """Lends a worker: with `fresh`, one that has done nothing yet. One that is closed is not taken back."""
        placement = Placement(without_tf32 and not self.features.package.obeys_tf32_flag, gpu, malloc_perturb)
        worker = None if fresh else self._take_idle(placement)
        worker = worker or self._started(placement)
        try:
            yield worker
        finally:
            if worker.alive:
                self._idle.append(worker)
            else:
                self._all.discard(worker)

    def call(
        self, worker: Worker, request: Message, log: Path, blobs: Sequence[bytes] = ()
    ) -> tuple[Message, list[bytes]]:
        """Puts a request within the timeout and the time budget. Raises Lost if the worker crashes or hangs."""
        allowed = self.budget.allow(self.timeout)
        try:
            return worker.call({**request, "log": str(log)}, blobs, allowed)
        except Lost as lost:
            if self._closed or (lost.failure == "hang" and allowed < self.timeout):
                raise OutOfTime from None
            with log.open("a", encoding="utf-8") as file:
                file.write(f"\n{lost}\n")
            raise
        except UnavailableError as error:
            trouble = trouble_in(str(error), has_gpu=self.features.gpu is not None)
            if trouble in (Trouble.DISK, Trouble.HOST_MEMORY):
                raise UnavailableError(f"{trouble.value} {error}") from error
            raise

    def _take_idle(self, placement: Placement) -> Worker | None:
        if self._spare and not self._idle:
            self._spare.join()  # it is ready sooner than a new one
        with self._lock:
            for worker in reversed(self._idle):
                if worker.placement == placement:
                    self._idle.remove(worker)
                    return worker
        return None

    def _choose_backend(self) -> Features:
        worker = self._spawned(Placement())
        try:
            backends = self._greet(worker, {"op": "installed"})["backends"]
        except Lost as lost:
            if not self._closed:
                check_interpreter(self.python)
            raise UnavailableError(f"TensorRT's worker cannot start under {self.python}: {lost}") from lost
        reasons = []
        for name in backends:
            worker = worker if worker.alive else self._spawned(Placement())
            try:
                hello = self._load_backend(worker, name, self.plugins)
            except UnavailableError as error:
                # Another backend's verdicts would not be those of the one that the user deploys.
                trouble = trouble_in(str(error), has_gpu=True)
                if trouble in (Trouble.HOST_MEMORY, Trouble.KILLED, Trouble.GPU_MEMORY):
                    raise UnavailableError(f"{trouble.value} {error}") from error
                reasons.append(str(error).rstrip(". "))
                continue
            self._idle.append(worker)
            return msgspec.convert({**hello, "passed_over": reasons}, Features)
        if reasons and "tensorrt_rtx" in backends:
            raise UnavailableError(f"{'; '.join(reasons)}.")
        why = "; ".join(reasons) or f"TensorRT is not installed for {self.python}"
        raise UnavailableError(f"{why}. On Linux or Windows, 'pip install tensorrt-rtx'; it needs no GPU.")

    def _spawned(self, placement: Placement) -> Worker:
        worker = Worker(self.python, placement)
        self._all.add(worker)
        return worker

    def _started(self, placement: Placement) -> Worker:
        backend = self.features.name
        worker = self._spawned(placement)
        self._load_backend(worker, backend, self.plugins)
        return worker

    def _load_backend(self, worker: Worker, backend: str, plugins: list[str]) -> Message:
        try:
            return self._greet(worker, {"op": "hello", "backend": backend, "plugins": plugins})
        except Lost as lost:
            if not plugins or trouble_in(str(lost), has_gpu=False):
                raise UnavailableError(f"{backend} cannot start under {self.python}: {lost}") from lost
            bare = self._spawned(Placement())
            self._load_backend(bare, backend, [])  # raises if the plugins are not the cause
            bare.close()
            raise InputError(f"{lost} It was loading {', '.join(plugins)}. Build plugins for this TensorRT.") from lost

    def _greet(self, worker: Worker, request: Message) -> Message:
        """A request of a worker's start. It has no log, since the scratch folder may not be there yet."""
        try:
            if self._closed:
                raise UnavailableError("The run was stopped.")
            return worker.call({**request, "log": os.devnull}, (), _START_TIMEOUT)[0]
        except BaseException:
            worker.close()
            self._all.discard(worker)
            raise


def builders_gpus(features: Features, jobs: int | None) -> list[int]:
    """The GPU of each builder.

    Builders that time kernels on one GPU wait for one another and spoil the timings, so by default each has its own.
    """
    if not features.has_timing_cache:
        return [0] * (jobs or default_jobs())
    gpus = features.like_gpus or [0]
    return list(itertools.islice(itertools.cycle(gpus), jobs or len(gpus)))


def _in_background(start: Callable[[], object]) -> threading.Thread:
    def start_quietly() -> None:
        with contextlib.suppress(Error, MemoryError, RuntimeError):  # it comes again when the worker is needed
            start()

    thread = threading.Thread(target=start_quietly, daemon=True)
    thread.start()
    return thread
