tenants:
  acme:
  globex:
    max_age_days: 30
  initech:

datasources:
  shop:
    url: sqlite:///shop.db
    timeout_seconds: 60
  help_desk:
    url: sqlite:///help_desk.db
  # The commands serve this made-up API themselves while they run in the demo's folder.
  carriers:
    base_url: http://127.0.0.1:8765

storage:
  results:
    type: local
    max_age_days: 7
