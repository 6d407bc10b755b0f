"""Importing the adapters and stores that a project may keep in its folder."""

import sys
import threading
from collections import defaultdict
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from nl2sql_assets.project.config_files import CONFIG_FILE

# Python has one module of each name, and two projects may both have an adapters.py. By folder, those not now in use.
_set_aside: dict[Path, dict[str, ModuleType]] = defaultdict(dict)
_importing = threading.RLock()


def load_class(folder: Path, name: str) -> Any:
    """`name` is pkg.module:Class. An installed package comes first, and another project's module is never taken."""
    folder = folder.resolve()
    with _importing:
        _put_before_other_projects(folder)
        own = {path.stem for path in folder.iterdir()}
        for module_name, module in list(sys.modules.items()):
            if module_name.partition(".")[0] in own and (other := _project_of(module)) and other != folder:
                _set_aside[other][module_name] = sys.modules.pop(module_name)
        sys.modules.update(_set_aside[folder])
        _set_aside[folder].clear()
        found = resolve_name(name)
        # The program's own folder may be a project too, and its modules are for all to use.
        if _project_of(sys.modules.get(name.partition(":")[0])) not in (None, folder, Path(sys.path[0]).resolve()):
            raise ModuleNotFoundError(f"No module named '{name.partition(':')[0]}' in this project")
        return found


def _put_before_other_projects(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    first = next(
        place for place, entry in enumerate(sys.path) if Path(entry, CONFIG_FILE).exists() or entry == str(folder)
    )
    sys.path.insert(first, sys.path.pop(sys.path.index(str(folder))))


def _project_of(module: ModuleType | None) -> Path | None:
    """The project folder that a module was imported from."""
    file = getattr(module, "__file__", None)
    if module is None or file is None:
        return None
    depth = module.__name__.count(".") + hasattr(module, "__path__")
    root = Path(file).resolve().parents[depth]
    return root if (root / CONFIG_FILE).exists() or root in _set_aside else None
