"""Neural network inference: network descriptions, weights, runtimes and ONNX export."""
