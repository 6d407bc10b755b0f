description: Revenue by genre in 2025, against the targets in the tenant's spreadsheet.

sub_queries:
  goals:
    # uploads/<tenant>/targets.xlsx
    datasource: uploads
    sql: SELECT genre, target FROM targets
  sales:
    datasource: shop
    sql: |
      SELECT g.name AS genre, o.amount
      FROM orders o JOIN albums a ON a.id = o.album_id JOIN genres g ON g.id = a.genre_id
      WHERE o.tenant = :tenant_id AND o.ordered_on BETWEEN '2025-01-01' AND '2025-12-31'
    types:
      amount: decimal(12,2)

combine:
  against_target:
    sql: |
      SELECT genre, target, coalesce(sum(amount), 0) AS revenue, revenue - target AS ahead
      FROM goals LEFT JOIN sales USING (genre)
      GROUP BY genre, target
      ORDER BY ahead DESC
