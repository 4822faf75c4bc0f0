"""One HTML file from a page's folder: its styles and its modules go inside it."""

import re
from importlib import resources

_IMPORT = re.compile(r'^import \{[^}]*\} from "(?:.*/)([\w.]+)";\n', re.MULTILINE)


def assembled(package: str, style: str, script: str) -> str:
    """Of that package's page/index.html. The modules share one scope, each after its imports."""
    own, shared = resources.files(package) / "page", resources.files("jnn_deploy._support")
    modules: dict[str, str] = {}

    def text(name: str) -> str:
        return (own / name if (own / name).is_file() else shared / name).read_text("utf-8")

    def include(name: str) -> None:
        for needed in _IMPORT.findall(source := text(name)):
            include(needed)
        modules.setdefault(name, re.sub("(?m)^export ", "", _IMPORT.sub("", source)))

    include(script)
    page = text("index.html").replace("/* style */", text("look.css") + text(style), 1)
    return page.replace("/* script */", "\n".join(modules.values()), 1)
