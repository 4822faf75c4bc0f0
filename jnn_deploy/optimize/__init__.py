"""ONNX in, ONNX or a TensorRT plan out. Needs no torch."""
