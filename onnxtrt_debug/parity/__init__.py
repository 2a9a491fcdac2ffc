"""Compares engines with onnxruntime."""
