description: The open tickets with their orders. Only those orders are read from the shop.

sub_queries:
  tickets:
    datasource: help_desk
    sql: SELECT order_id, subject, opened_on FROM tickets WHERE tenant = :tenant_id AND status = 'open'
  orders:
    datasource: shop
    # This waits for tickets, and gets their order ids as :ids.
    inputs: {ids: tickets.order_id}
    sql: |
      SELECT o.id AS order_id, a.title, o.amount
      FROM orders o JOIN albums a ON a.id = o.album_id
      WHERE o.tenant = :tenant_id AND o.id IN :ids
    types:
      amount: decimal(12,2)

combine:
  complaints:
    join: {left: tickets, right: orders, keys: [order_id], validate: "m:1"}
