import re
import shlex
from pathlib import Path

from nl2sql_assets import Engine
from nl2sql_assets.engine import open_workspace
from nl2sql_assets.storage.artifacts.models import Manifest, ManifestWarning, ResultSummary, SubQuerySummary
from nl2sql_assets.storage.retention.listing import RequestSummary
from nl2sql_assets.storage.retention.quota import Usage
from nl2sql_assets.stores.s3 import S3StoreConfig
from tests.support.projects import cli
from tests.support.stores import backdate, publish, stored_keys

MANUAL = (Path(__file__).parents[2] / "docs" / "reference" / "storage.md").read_text()
LOCAL, S3 = re.findall(r"```yaml\n(.*?)```", MANUAL, re.S)


def test_the_commands_work_on_the_first_config(tmp_path):
    (tmp_path / "nl2sql.yaml").write_text(LOCAL)
    workspace = open_workspace(tmp_path)
    for tenant_id in ("acme", "globex"):
        publish(workspace, tenant_id)
    backdate(workspace.results.root, 8)
    commands = "".join(re.findall(r"```sh\n(.*?)```", MANUAL, re.S)).splitlines()
    answers = [cli(tmp_path, *shlex.split(command)[1:]) for command in commands]
    assert [(answer.returncode, re.findall(r"\d+", answer.stdout)) for answer in answers] == [(0, ["3"])] * 3
    assert stored_keys(workspace) == []


def test_the_s3_config_works(tmp_path, minio):
    config = S3.replace("https://s3.example.com", minio.url).replace("analytics", minio.new_bucket()["bucket"])
    assert minio.url in config
    (tmp_path / "nl2sql.yaml").write_text(config)
    (tmp_path / ".env").write_text(f"S3_KEY={minio.key}\nS3_SECRET={minio.secret}\n")
    publish(open_workspace(tmp_path))
    assert Engine.load(tmp_path).storage.usage()["acme"].files == 3


def test_every_key_and_field_is_named():
    models = (S3StoreConfig, Manifest, ManifestWarning, ResultSummary, SubQuerySummary, RequestSummary, Usage)
    assert [name for model in models for name in model.model_fields if f"`{name}`" not in MANUAL] == []
