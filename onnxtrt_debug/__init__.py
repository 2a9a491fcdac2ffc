"""Finds the nodes of an ONNX model that TensorRT rejects, crashes on or computes wrongly."""

__version__ = "0.1.0"
