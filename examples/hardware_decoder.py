"""NVDEC's frames go straight to the detector: only the boxes ever reach the host.

pip install PyNvVideoCodec
python examples/hardware_decoder.py logo.png clip.mp4 det.json
"""

import sys

import PyNvVideoCodec as nvc
import torch

from jnn_deploy import NV12, Detector


def main(example: str, clip: str, engine: str | None = None) -> None:
    demuxer = nvc.CreateDemuxer(filename=clip)
    decoder = nvc.CreateDecoder(gpuid=0, codec=demuxer.GetNvCodecId(), usedevicememory=True)
    with Detector(engine, device="cuda") as detector:
        query = detector.encode(example)
        for packet in demuxer:
            for surface in decoder.Decode(packet):
                # The decoder reuses its surfaces, so finish with each before asking for more.
                frame = NV12(torch.from_dlpack(surface), matrix="bt709")
                print(detector.detect(frame, query).to_records())


if __name__ == "__main__":
    main(*sys.argv[1:])
