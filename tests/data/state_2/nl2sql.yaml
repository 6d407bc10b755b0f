# A project as 0.2.0 left it, with its Dagster home. `published`, `totals`, `loaded` and `asked` (sent by its tenant) ran.
# `failed` and `failed_totals` stopped because the table genres was missing, and `killed` was killed while it ran. Later
# releases must still open all of it, so never regenerate stored/. tests/release/ holds them to that.
tenants:
  acme:
  globex:
datasources:
  shop:
    url: sqlite:///shop.db
    tables:
      sales: {where: "tenant = :tenant_id", hide: [tenant]}
      genres:
  warehouse: {url: "sqlite:///warehouse.db", writable: true}
storage:
  path: stored
  results: {max_age_days: null}
