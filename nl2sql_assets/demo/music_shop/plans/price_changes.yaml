description: Albums whose price differs from last month's.

sub_queries:
  last_month:
    datasource: shop
    sql: SELECT album_id, price FROM last_month_prices ORDER BY album_id
    types: {price: "decimal(6,2)"}
  today:
    datasource: shop
    sql: SELECT id AS album_id, price FROM albums ORDER BY id
    types: {price: "decimal(6,2)"}

combine:
  changes:
    compare: {left: last_month, right: today, keys: [album_id]}
