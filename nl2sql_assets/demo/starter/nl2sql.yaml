tenants:
  acme:
  globex:

datasources:
  example:
    # For a server, write postgresql://user:password@host/database or mysql://…
    # and keep it out of this file with a reference to a variable in .env.
    url: sqlite:///example.db
    # All that a plan can read. Whatever its SQL says, a tenant gets only the rows that `where` lets through.
    # For a table that every tenant may see whole, write {shared: true}.
    tables:
      orders: {where: "tenant = :tenant_id"}

storage:
  history_days: 30
