"""Device memory, streams, graphs and kernels."""
