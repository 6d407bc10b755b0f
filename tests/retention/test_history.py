from datetime import UTC, datetime, timedelta

from nl2sql_assets.runtime.storage import Storage
from tests.support.stores import open_workspace, publish


class History(list):
    def purge(self, older_than):
        self.append(older_than)
        return 100

    erase = purge

    def note_purged(self, run_ids):
        pass


def test_a_real_purge_deletes_history_if_an_age_is_set(tmp_path):
    history = History()
    Storage(open_workspace(tmp_path), history).purge()
    storage = Storage(open_workspace(tmp_path, storage={"history_days": 30}), history)
    storage.purge(dry_run=True)
    assert history == []
    assert storage.purge() == 0
    [older_than] = history
    assert abs(datetime.now(UTC) - older_than - timedelta(days=30)) < timedelta(minutes=5)


def test_erase_deletes_the_tenants_history_and_counts_files(tmp_path):
    workspace, history = open_workspace(tmp_path), History()
    publish(workspace)
    assert Storage(workspace, history).erase("acme") == 3
    assert history == ["acme"]
