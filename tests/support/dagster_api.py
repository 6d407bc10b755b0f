"""Launching runs as Dagster's UI does, through its GraphQL API."""

import json
from urllib.request import ProxyHandler, Request, build_opener

from tests.support.servers import wait_until


class DagsterApi:
    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}/graphql"

    def ask(self, query, **variables):
        body = json.dumps({"query": query, "variables": variables}).encode()
        request = Request(self.url, body, {"Content-Type": "application/json"})
        with build_opener(ProxyHandler({})).open(request, timeout=120) as response:
            [answer] = json.load(response)["data"].values()
        return answer

    def launch(self, job, tenant, **selection):
        selector = {"repositoryLocationName": "nl2sql_assets", "repositoryName": "__repository__", "jobName": job}
        tags = [{"key": "dagster/partition", "value": tenant}]
        query = "mutation ($p: ExecutionParams!) { launchRun(executionParams: $p) { %s } }"
        return self._launched(query, {"selector": selector | selection, "executionMetadata": {"tags": tags}})

    def backfill(self, job, tenants, config=None):
        """As from the job's page. Returns each tenant's run, once all are launched."""
        repository = {"repositoryLocationName": "nl2sql_assets", "repositoryName": "__repository__"}
        selector = {"partitionSetName": f"{job}_partition_set", "repositorySelector": repository}
        launched = self.ask(
            """mutation ($p: LaunchBackfillParams!) { launchPartitionBackfill(backfillParams: $p) {
                __typename ... on LaunchBackfillSuccess { backfillId } ... on Error { message } } }""",
            p={"selector": selector, "partitionNames": tenants, "runConfigData": config},
        )
        assert "backfillId" in launched, launched
        query = """query ($id: String!) { partitionBackfillOrError(backfillId: $id) {
            ... on PartitionBackfill { runs { id tags { key value } } } } }"""

        def runs():
            found = self.ask(query, id=launched["backfillId"])["runs"]
            return len(found) == len(tenants) and found

        found = wait_until(runs, "the backfill's runs", 120, pause=0.5)
        return {tag["value"]: run["id"] for run in found for tag in run["tags"] if tag["key"] == "dagster/partition"}

    def reexecute(self, run_id, strategy):
        query = "mutation ($p: ReexecutionParams!) { launchRunReexecution(reexecutionParams: $p) { %s } }"
        return self._launched(query, {"parentRunId": run_id, "strategy": strategy})

    def run(self, run_id):
        return self.ask(
            "query ($id: ID!) { runOrError(runId: $id) { ... on Run { status startTime endTime } } }", id=run_id
        )

    def outcome(self, run_id):
        ended = ("SUCCESS", "FAILURE", "CANCELED")
        return wait_until(lambda: (status := self.run(run_id)["status"]) in ended and status, "the run", 240, pause=0.5)

    def _launched(self, query, parameters):
        answer = self.ask(
            query % "__typename ... on LaunchRunSuccess { run { id } } ... on Error { message }", p=parameters
        )
        assert "run" in answer, answer
        return answer["run"]["id"]
