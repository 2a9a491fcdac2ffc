"""Real servers and workers on loopback, and what they need from the machine."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import time

import httpx
import psutil
import pytest

from tests import kit

HEALTHY = kit.model("g (float[4] x) => (float[4] y) { y = Relu(x) }")
FAULTY = kit.model("g (float[2,2] x) => (float y) { a = Relu(x) d = Det(a) y = Neg(d) }")
LOG = "[E] [TRT] 3: getPluginCreator could not find plugin: Warp version: 1\n&&&& FAILED TensorRT.trtexec\n"
TOKEN = "a-token-for-the-tests"


def slow(layers=300):
    """A model that keeps the builder busy: about 5 ms a layer."""
    body = "\n".join(f"m{i} = MatMul(t{i}, w) t{i + 1} = Softmax(m{i})" for i in range(layers))
    return kit.model(f"g (float[4,16] t0) => (float[4,16] t{layers}) {{ {body} }}", w=kit.normal(16, 16))


def missing(reason):
    """Skips the test, except in CI, which has installed everything."""
    (pytest.fail if os.environ.get("ONNXTRT_DEBUG_TEST_ALL") else pytest.skip)(reason)


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"not within {seconds} s"
        time.sleep(0.1)
    return value


def is_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not path:
        missing("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


class Rig:
    def __init__(self, folder, *common):
        self.folder, self.common = folder, ["--keep-free=4", *common]
        self.data = folder / "data"
        self.env = {**os.environ, "NO_PROXY": "*"}
        self.logs = {}

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process, log in self.logs.items():
            if process.poll() is None:
                for member in (*psutil.Process(process.pid).children(recursive=True), process):
                    with contextlib.suppress(psutil.NoSuchProcess):
                        member.kill()
            process.wait()
            print(log.read_text())
        assert not any("Traceback" in log.read_text() for log in self.logs.values())

    def start(self, *words, env=()):
        log = self.folder / f"{len(self.logs)}.log"
        with log.open("wb") as file:
            words = [sys.executable, "-m", "onnxtrt_debug", *map(str, words)]
            process = subprocess.Popen(words, stdout=file, stderr=file, env={**self.env, **dict(env)})
        self.logs[process] = log
        return process

    def said(self, process, pattern):
        def found():
            ended = process.poll() is not None
            match = re.search(pattern, text := self.logs[process].read_text())
            assert match or not ended, text
            return match

        return eventually(found)

    def serve(self, *flags, port=0, token=None):
        secret = [f"--token={token}"] if token else []
        self.server = self.start("serve", f"--data={self.data}", f"--port={port}", *self.common, *secret, *flags)
        self.url, self.port = self.said(self.server, r"Serving at (\S+:(\d+))").groups()
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False)
        self.http.get("/healthz").raise_for_status()
        return self

    def worker(self, *flags, env=()):
        process = self.start("worker", f"--data={self.data}", *self.common, *flags, env=env)
        process.name = self.said(process, r"Worker (\S+) is ready")[1]
        return process

    def post(self, made=None, *parts, name="model.onnx", **options):
        data = made if made is None or isinstance(made, bytes) else made.SerializeToString()
        files = [("options", (None, json.dumps(options))), *([("model", (name, data))] if made else []), *parts]
        return self.http.post("/v1/jobs", files=files)

    def submit(self, *arguments, **options):
        answer = self.post(*arguments, **options)
        assert answer.status_code == 202, answer.text
        return answer.json()["id"]

    def job(self, job_id):
        return self.http.get(f"/v1/jobs/{job_id}").raise_for_status().json()

    def ended(self, job_id):
        eventually(lambda: self.job(job_id)["finished"])
        return self.job(job_id)

    def run(self, *arguments, **options):
        return self.ended(self.submit(*arguments, **options))

    def file(self, job, path):
        return self.http.get(f"/v1/jobs/{job['id']}/files/{path}").raise_for_status()

    def stored(self, job_id="*"):
        return [path for path in self.data.glob(f"store/*/*/jobs/{job_id}/**/*") if path.is_file()]

    def mid_build(self, worker_name="*"):
        """Waits until TensorRT's builder is at work for a worker."""

        def building():
            with contextlib.suppress(FileNotFoundError):
                logs = self.data.glob(f"scratch/{worker_name}/*/out/.work/*.log")
                return any(b"building the engine" in log.read_bytes() for log in logs)

        eventually(building)

    def command(self, *words):
        return kit.command("submit", f"--server={self.url}", *words, timeout=240)
