import pytest

from onnxtrt_debug import triage_log


@pytest.fixture
def saved(tmp_path):
    """Writes text or bytes to a file, and gives its path."""

    def save(log, name="build.log"):
        path = tmp_path / name
        path.write_bytes(log if isinstance(log, bytes) else log.encode())
        return path

    return save


@pytest.fixture
def read(saved):
    return lambda log, **options: triage_log(saved(log), **options)
