"""Reads TensorRT's logs: bytes (source), records (records, meaning), runs (reader, run), an answer (diagnosis)."""
