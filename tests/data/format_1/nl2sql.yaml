# A project as the first release left it: `published` ran, and `failed` stopped because the table genres was missing.
# Later releases must still read it, so never regenerate stored/.
tenants:
  acme:
datasources:
  shop: {url: "sqlite:///shop.db"}
storage:
  path: stored
  results: {max_age_days: null}
