"""The oracles that judge a piece of a graph, and the only code that touches TensorRT or CUDA."""
