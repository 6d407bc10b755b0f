description: Sales that have an open ticket, by genre, beside the targets in the tenant's spreadsheet.

sql: |
  SELECT t.genre, t.target, count(*) AS orders, sum(o.amount) AS at_risk
  FROM shop.orders o
  JOIN shop.albums a ON a.id = o.album_id
  JOIN shop.genres g ON g.id = a.genre_id
  JOIN uploads.targets t ON t.genre = g.name
  WHERE o.id IN (SELECT order_id FROM help_desk.tickets WHERE status = 'open')
  GROUP BY ALL
  ORDER BY at_risk DESC
