"""Every call of onnxruntime. Call these only through `sandbox.call`.

The sessions live in the sandbox's process, under keys that `Session` chooses. onnxruntime is imported within the
functions, so that our own process never loads it.
"""

import functools
from typing import Any, NamedTuple

_FATAL_ONLY = 4  # a log severity
_SESSION_CONFIG = {
    "session.use_env_allocators": "1",
    "session.intra_op.allow_spinning": "0",
    "session.disable_prepacking": "1",
}

_sessions: dict[int, Any] = {}


class SessionNames(NamedTuple):
    inputs: list[str]
    outputs: list[str]


@functools.cache
def _set_up(memory_limit: int) -> None:
    """Gives all sessions one arena, so that the limit holds for their tensors together."""
    import onnxruntime as ort

    ort.set_default_logger_severity(_FATAL_ONLY)
    memory = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
    ort.create_and_register_allocator(memory, ort.OrtArenaCfg(memory_limit, 0, -1, -1))


def open_session(key: int, model: bytes, folder: str, memory_limit: int) -> SessionNames:
    """Makes a session that does not rewrite the graph."""
    import onnxruntime as ort

    _set_up(memory_limit)
    options = ort.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_pattern = False
    # This order runs each Shape at once. The default one can leave them to the end, and keep every tensor till then.
    options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    for name, value in _SESSION_CONFIG.items():
        options.add_session_config_entry(name, value)
    session = ort.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)
    _sessions[key] = session
    inputs = [value.name for value in session.get_inputs()]
    return SessionNames(inputs, [value.name for value in session.get_outputs()])


def run_session(key: int, feeds: dict[str, Any]) -> list[Any]:
    import onnxruntime as ort

    options = ort.RunOptions()
    options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    results: list[Any] = _sessions[key].run(None, feeds, options)
    return results


def close_session(key: int) -> None:
    _sessions.pop(key, None)
