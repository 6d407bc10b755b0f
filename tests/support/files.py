"""Folders of files, read as a sub-query reads them, without a run around it."""

from dataclasses import dataclass
from datetime import date, datetime, time

import pyarrow.parquet as pq
import xlsxwriter

from nl2sql_assets.columns.names import type_name
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.plan import SubQuery
from nl2sql_assets.sources.choice import source_for
from nl2sql_assets.sources.protocol import Outlets, Reading
from nl2sql_assets.storage.artifacts.encoder import Encoder
from nl2sql_assets.streaming.batches import SourceReport
from tests.support.projects import datasource_of_tenant, write_project

_FORMATS = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm"}


@dataclass
class Result:
    types: dict
    rows: list
    warnings: list
    truncated: bool


class Uploads:
    """A project whose datasource `uploads` has a folder for each tenant."""

    def __init__(self, folder):
        self.folder = folder
        self.configure()

    def configure(self, project=None, **settings):
        datasources = {"uploads": {"files": "uploads/<tenant_id>", **settings}}
        write_project(self.folder, datasources=datasources, **(project or {}))

    def path(self, name, tenant="acme"):
        path = self.folder / "uploads" / tenant / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def put(self, name, content, tenant="acme"):
        self.path(name, tenant).write_bytes(content.encode() if isinstance(content, str) else content)

    def put_workbook(self, name, **sheets):
        """Text that starts with # is written as the error that a formula gave."""
        with xlsxwriter.Workbook(self.path(name), {"strings_to_formulas": False}) as book:
            formats = {kind: book.add_format({"num_format": spelling}) for kind, spelling in _FORMATS.items()}
            for title, rows in sheets.items():
                sheet = book.add_worksheet(title)
                for row, cells in enumerate(rows):
                    for column, cell in enumerate(cells):
                        if str(cell).startswith("#"):
                            sheet.write_formula(row, column, "=NA()", None, cell)
                        else:
                            sheet.write(row, column, cell, formats.get(type(cell)))

    def source(self, sql, tenant="acme", parameters=None, query=None, **reading):
        return source_for(
            Reading(
                node_id="rows",
                query=SubQuery(datasource="uploads", sql=sql, **(query or {})),
                datasource=datasource_of_tenant(Project(self.folder), tenant, "uploads"),
                tenant_id=tenant,
                request_id="r1",
                parameters={"tenant_id": tenant, **(parameters or {})},
                batch_size=1000,
                scratch=self.folder / "scratch",
                **reading,
            )
        )

    def read(self, sql="FROM t", **arguments):
        report, encoder = SourceReport(), Encoder(self.folder, {})
        for batch in self.source(sql, **arguments).read(Outlets(report, None, None, None, None)):
            encoder.add(batch)
        table = pq.read_table(encoder.finish())
        return Result(
            types={field.name: type_name(field.type) for field in table.schema},
            rows=[tuple(row.values()) for row in table.to_pylist()],
            warnings=[warning.message for warning in report.warnings],
            truncated=report.truncated,
        )
