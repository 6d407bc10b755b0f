"""The project as a Dagster Component, for a `dg` project's defs.yaml."""

import dagster as dg

from nl2sql_assets.orchestration.defs.build import build_definitions


class ProjectComponent(dg.Component, dg.Model, dg.Resolvable):
    """An nl2sql-assets project's assets, jobs, schedules and sensor.

    `project_dir` is the folder that holds nl2sql.yaml. A relative path starts at the folder of defs.yaml.
    """

    project_dir: str

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        return build_definitions(context.path / self.project_dir)
