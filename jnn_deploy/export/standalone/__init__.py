"""One ONNX file of standard operators: a raw frame in, final boxes out, the queries inside."""
