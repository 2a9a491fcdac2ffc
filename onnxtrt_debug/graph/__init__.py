"""ONNX alone: loading, indexing, types and shapes, folding, sample inputs and cutting."""
