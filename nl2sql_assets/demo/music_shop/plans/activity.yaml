description: Orders and tickets on one timeline.

sub_queries:
  orders:
    datasource: shop
    sql: SELECT ordered_on AS day, 'order' AS event, id AS order_id, amount FROM orders WHERE tenant = :tenant_id
    types: {day: date, amount: "decimal(12,2)"}
  tickets:
    datasource: help_desk
    sql: SELECT opened_on AS day, 'ticket' AS event, order_id, subject FROM tickets WHERE tenant = :tenant_id
    types: {day: date}

combine:
  events:
    union: [orders, tickets]
  timeline:
    sql: SELECT * FROM events ORDER BY day DESC, order_id, event
