import json
import os
import shutil
from datetime import datetime
from pathlib import Path

import pytest

STORED = {"0.1.0": "format_1_with_history", "0.2.0": "state_2"}
UPGRADES = {"0.1.0": ('shop.db"}', 'shop.db", shared: true}'), "0.2.0": ("genres:\n", "genres: {shared: true}\n")}


@pytest.fixture(params=STORED)
def release(request):
    return request.param


@pytest.fixture
def project(release, tmp_path):
    """A copy of the project that the release stored, with the steps in CHANGELOG.md applied to its config."""
    folder = shutil.copytree(Path(__file__).parents[1] / "data" / STORED[release], tmp_path / "project")
    config = folder / "nl2sql.yaml"
    config.write_text(config.read_text().replace(*UPGRADES[release]))
    if release == "0.2.0":
        # Listings go by the files' times, which git does not keep. The pinned ones came from a later copy.
        for manifest in folder.rglob("manifest.json"):
            written = datetime.fromisoformat(json.loads(manifest.read_text())["created_at"]).timestamp() + 60
            os.utime(manifest, (written, written))
    return folder
