# A project as 0.1.0 left it, with its Dagster home. `published` and `asked` (ad hoc) ran, `failed` stopped because
# the table genres was missing, and `killed` was killed while it ran. Later releases must still open all of it, so never
# regenerate stored/. tests/release/ holds them to that.
tenants:
  acme:
  globex:
datasources:
  shop: {url: "sqlite:///shop.db"}
storage:
  path: stored
  results: {max_age_days: null}
