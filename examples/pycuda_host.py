"""The detector inside a PyCUDA program: on its context and stream, with its GPUArray as the frame.

python examples/pycuda_host.py logo.png photo.jpg [det.json]
"""

import sys

import numpy as np
import pycuda.driver as cuda
from PIL import Image
from pycuda import gpuarray

from jnn_deploy import Detector


def main(example: str, photo: str, engine: str | None = None) -> None:
    cuda.init()
    context = cuda.Device(0).retain_primary_context()
    context.push()
    try:
        stream = cuda.Stream()
        with Detector(engine, device="cuda") as detector:
            query = detector.encode(example)
            frame = gpuarray.to_gpu_async(np.array(Image.open(photo).convert("RGB")), stream=stream)
            # This returns at once. The search follows the upload, since both are on `stream`.
            pending = detector.submit(frame, query, color="rgb", stream=stream)
            print(pending.wait().to_records())
            del frame, pending
    finally:
        context.pop()


if __name__ == "__main__":
    main(*sys.argv[1:])
