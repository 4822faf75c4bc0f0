"""A released import path."""

from jnn_deploy.report.summary import Summary

__all__ = ["Summary"]
