tenants:
  acme:
  globex:
    max_age_days: 30
  initech:

datasources:
  shop:
    url: sqlite:///shop.db
    timeout_seconds: 60
    # Whatever SQL a tenant sends, it sees these tables, and of the orders only its own. Each table says
    # which rows are a tenant's, or that all tenants share them.
    tables:
      orders:
        where: "tenant = :tenant_id"
        description: One row an order of an album.
        # SQLite holds these as floats. As decimals, a statement adds them up to the cent.
        columns: {amount: {type: "decimal(12,2)"}}
      albums: {shared: true, description: The albums on sale. genre_id is a genre's id.}
      genres: {shared: true}
      last_month_prices: {shared: true, description: Each album's price a month ago.}
  help_desk:
    url: sqlite:///help_desk.db
    tables:
      tickets: {where: "tenant = :tenant_id", description: Questions about the shop's orders. status is open or closed.}
  # Each file in the tenant's folder is a table.
  uploads:
    files: uploads/<tenant_id>
    tables:
      targets: {description: The revenue that each genre should bring in 2025.}
      "*":
  # The commands serve this made-up API themselves while they run in the demo's folder.
  carriers:
    base_url: http://127.0.0.1:8765
    tables:
      shipments:
        description: One row a parcel. Not every order has been shipped.
        http: {path: /v1/shipments, params: {tenant: "{{ tenant_id }}"}, records: data}
        paginate: {type: page, param: page, has_more: paging.hasMore}
        primary_key: order_id
        columns:
          order_id: {type: int, references: shop.orders.id}
          carrier: {type: text}
          days_in_transit: {type: int}
          cost: {type: "decimal(8,2)"}

service:
  # `serve` and `mcp` run the plans that they are sent.
  runs: adhoc
  workers: 2

storage:
  history_days: 30
  results:
    type: local
    max_age_days: 7
