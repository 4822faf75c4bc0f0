"""A frame on the GPU, for a stage that reads pixels on the host."""

import numpy as np

from jnn_deploy.cuda.arena import Arena
from jnn_deploy.cuda.interface import Device
from jnn_deploy.cuda.resize import SOURCE, Resize, source_record
from jnn_deploy.imaging.frames import GpuFrame
from jnn_deploy.imaging.images import Pixels
from jnn_deploy.imaging.inputs import ImageInput
from jnn_deploy.imaging.views import plan_views


def download_rgb(gpu: Device, stream: int, frame: GpuFrame) -> Pixels:
    """The resize kernel reads every layout, and at the frame's own size it changes no pixel."""
    height, width, _ = frame.shape
    sizes = ((width, height),)
    spec = ImageInput("frames", sizes, filter="bilinear")
    arena = Arena(gpu, stream)
    resize = Resize(arena, plan_views(sizes, spec, None, None), spec)
    sources = arena.upload(np.array([source_record(frame)], SOURCE))
    scratch = arena.empty((resize.scratch_bytes,), "u1")
    pixels = arena.empty(resize.input_shape, "u1")
    resize.queue(sources, scratch, pixels)
    return pixels.download(gpu, stream)[0]
