"""The weights of a model that is known by name, through Hugging Face's own client."""

from pathlib import Path

from jnn_deploy.errors import JnnError, first_line, require


def fetched(repository: str) -> Path:
    """Its folder in that client's cache, which resumes a cut download and locks each file."""
    require("transformers", "kinds", f"Exporting {repository}")
    hub = require("huggingface_hub", "kinds", f"Fetching {repository}")
    wanted = ["*.json", "*.txt", "*.safetensors"]
    try:
        folder = Path(
            hub.snapshot_download(repository, allow_patterns=wanted, user_agent="jnn-deploy")
        )
    except Exception as error:  # its errors, and its transport's, share no base class
        raise JnnError(
            f"could not fetch {repository} ({first_line(error)})",
            "run this again to go on, or give jnn-export a folder that holds the model",
        ) from error
    if not (folder / "model.safetensors").is_file():
        raise JnnError(f"only a part of {repository} is here", "run this again with a network")
    return folder
