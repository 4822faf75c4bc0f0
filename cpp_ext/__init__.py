"""CUDA sources, compiled by NVRTC at first use."""
