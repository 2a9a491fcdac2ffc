"""The process that TensorRT runs in. It needs Python 3.8 and TensorRT alone, and imports nothing of the package."""
