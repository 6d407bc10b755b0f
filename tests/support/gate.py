"""Holds PostgreSQL queries still until a test lets them pass."""

from tests.support.servers import wait_until


class Gate:
    # A condition that is true, once the gate is open.
    PASSED = "pg_advisory_xact_lock_shared(1) IS NOT NULL"

    def __init__(self, database):
        self.database = database
        self._keeper = database.connect()
        self._keeper.cursor().execute("SELECT pg_advisory_lock(1)")

    def waiting(self):
        waiters = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'"
        return len(self.database.run(waiters))

    def wait_for(self, count):
        wait_until(lambda: self.waiting() == count, f"{count} queries at the gate", 150)

    def open(self):
        self._keeper.close()

    close = open
