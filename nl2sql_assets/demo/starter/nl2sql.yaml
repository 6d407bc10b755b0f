tenants:
  acme:
  globex:

datasources:
  example:
    # For a server, write postgresql://user:password@host/database or mysql://…
    # and keep it out of this file with a reference to a variable in .env.
    url: sqlite:///example.db

storage:
  history_days: 30
