import pytest


@pytest.fixture(params=["postgres", "mysql", "oracle_mysql", "sqlite"])
def any_database(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["mysql", "oracle_mysql"])
def any_mysql(request):
    return request.getfixturevalue(request.param)
