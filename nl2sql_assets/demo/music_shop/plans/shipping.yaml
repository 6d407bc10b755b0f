description: Each carrier's cost and speed, from a paginated API joined with the shop's orders.

sub_queries:
  orders:
    datasource: shop
    sql: SELECT id AS order_id, amount FROM orders WHERE tenant = :tenant_id
    types: {amount: "decimal(12,2)"}
  shipments:
    datasource: carriers
    http:
      path: /v1/shipments
      params: {tenant: "{{ tenant_id }}"}
      records: data
    paginate: {type: page, param: page, has_more: paging.hasMore}

combine:
  shipped:
    join: {left: orders, right: shipments, keys: [order_id], validate: "1:1"}
  by_carrier:
    sql: |
      SELECT carrier, count(*) AS parcels, sum(amount) AS goods, sum(cost) AS cost, max(days_in_transit) AS slowest_days
      FROM shipped
      GROUP BY carrier
      ORDER BY carrier
