"""The worker processes that combines and queries over files share."""

import os

from nl2sql_assets.streaming.processes import Pool

# A query takes every core, and must not slow the requests beside it. Only later threads inherit this.
_LOWER_PRIORITY = ("os:nice", 5)

pool = Pool(min(max(os.cpu_count() or 1, 3), 8), 400 * 10**6, [_LOWER_PRIORITY])
