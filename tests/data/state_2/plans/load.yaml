parameters: {after: 0}
sub_queries:
  new_sales:
    datasource: shop
    sql: SELECT id, amount FROM sales WHERE id > :after
    incremental: {parameter: after, column: id}
    sink: {datasource: warehouse, table: sales}
