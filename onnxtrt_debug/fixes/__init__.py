"""Rewrites of nodes that TensorRT refuses, and the means to apply and check them."""
