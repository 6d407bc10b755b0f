description: Revenue by genre, with open tickets.
parameters:
  since: 2025-01-01

sub_queries:
  sales:
    datasource: shop
    sql: |
      SELECT o.id AS order_id, a.genre_id, o.amount
      FROM orders o JOIN albums a ON a.id = o.album_id
      WHERE o.tenant = :tenant_id AND o.ordered_on >= :since
    # SQLite holds these as floats. As decimals, they add up to the cent.
    types:
      amount: decimal(12,2)
  genres:
    datasource: shop
    sql: SELECT id, name AS genre FROM genres
  tickets:
    datasource: help_desk
    sql: |
      SELECT order_id, count(*) AS open_tickets
      FROM tickets
      WHERE tenant = :tenant_id AND status = 'open'
      GROUP BY order_id
    types:
      open_tickets: int

combine:
  named:
    join: {left: sales, right: genres, keys: {genre_id: id}, validate: "m:1"}
  with_tickets:
    join: {left: named, right: tickets, keys: [order_id], how: left}
  top_genres:
    sql: |
      SELECT genre, count(*) AS orders, sum(amount) AS revenue, coalesce(sum(open_tickets), 0) AS open_tickets
      FROM with_tickets
      GROUP BY genre
      ORDER BY revenue DESC
