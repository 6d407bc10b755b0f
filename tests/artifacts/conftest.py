from tests.support.store_fixtures import *  # noqa: F403
