description: Each product's revenue.
parameters:
  since: 2025-01-01

# One statement, over any tables of any datasources.
sql: |
  SELECT product, sum(amount) AS revenue
  FROM example.orders
  WHERE ordered_on >= :since
  GROUP BY product
  ORDER BY revenue DESC
