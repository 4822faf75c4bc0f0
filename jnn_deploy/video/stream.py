"""A released import path."""

from jnn_deploy.stream import Counters, Stream

__all__ = ["Counters", "Stream"]
