from nl2sql_assets.service.notices import truncation_notices, warning_notices
from nl2sql_assets.storage.artifacts.models import Manifest


def test_notices_about_an_api_name_its_cap_and_not_its_address():
    ended = (
        "GET /private/v1, page 3: reading stopped at max_pages (3), and there may be more. The artifact is truncated."
    )
    odd = "GET /private/v1, page 1: a rule accepted the status 404, so records may be missing."
    query = {"sub_query_id": "calls", "datasource": "crm", "request_id": "r", "uri": "", "row_count": 30}
    query |= {"truncated": True, "bytes": 1, "content_hash": "", "seconds": 1}
    warnings = [{"node_id": "calls", "message": message} for message in (ended, odd)]
    manifest = Manifest(request_id="r", results=[], sub_queries=[query], warnings=warnings)
    assert truncation_notices(manifest) == ["“calls” from crm stopped at its cap on pages, with 30 rows read."]
    [notice] = warning_notices(manifest)
    assert "rows may be missing" in notice.text
    assert "private" not in str(notice)
