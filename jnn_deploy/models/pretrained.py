"""Networks that transformers has saved as a folder."""

from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from jnn_deploy.errors import JnnError, first_line, require


def holds(folder: Path, model_type: str) -> bool:
    config = folder / "config.json"
    return config.is_file() and f'"{model_type}"'.encode() in config.read_bytes()


def load_network(folder: Path, class_name: str) -> Any:
    """In FP32, with every weight there."""
    network, loading_info = load(folder, class_name, output_loading_info=True, dtype=torch.float32)
    if loading_info["missing_keys"]:
        raise JnnError(f"{folder} lacks weights", "give the whole of the model")
    return network


def load(folder: Path, class_name: str, **options: object) -> Any:
    """What that class of transformers makes of the folder."""
    loader = getattr(_quiet_library(folder), class_name)
    try:
        return loader.from_pretrained(folder, **options)
    except Exception as error:  # its errors share no base class
        raise JnnError(
            f"{folder} is no whole model ({first_line(error)})", "fetch it again"
        ) from error


def _quiet_library(folder: Path) -> ModuleType:
    library = require("transformers", "kinds", f"Opening {folder}")
    library.logging.set_verbosity_error()
    library.logging.disable_progress_bar()
    return library
