description: Each carrier's cost and speed, from a paginated API joined with the shop's orders.

sql: |
  SELECT carrier, count(*) AS parcels, sum(amount) AS goods, sum(cost) AS cost, max(days_in_transit) AS slowest_days
  FROM shop.orders
  JOIN carriers.shipments ON shipments.order_id = orders.id
  GROUP BY carrier
  ORDER BY carrier
