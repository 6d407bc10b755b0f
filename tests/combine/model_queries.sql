-- Queries in the styles that models write, one a paragraph. PostgreSQL judges each.
-- Where the dialects differ, the text after "-- postgres" is the same question for PostgreSQL.

SELECT id FROM orders WHERE shipped_on - ordered_on > 30

SELECT id, ordered_on + days AS due FROM orders

SELECT id, ordered_on - days - 1 AS earlier FROM orders

SELECT id, ordered_on + INTERVAL '12 hours' FROM orders

SELECT id, ordered_on + INTERVAL '1 month' FROM orders

SELECT id, ordered_on + days * INTERVAL '1 day' FROM orders

SELECT date_trunc('month', ordered_on)::date AS month, count(*) FROM orders GROUP BY 1

SELECT date_trunc('week', placed_at) AS week, sum(amount) FROM orders GROUP BY week

SELECT extract(dow FROM ordered_on), extract(quarter FROM ordered_on), count(*) FROM orders GROUP BY 1, 2

SELECT id, (extract(epoch FROM placed_at) - extract(epoch FROM TIMESTAMPTZ '2025-01-01 00:00:00+00')) / 3600 FROM orders

SELECT id, placed_at::date, placed_at AT TIME ZONE 'Asia/Tokyo' FROM orders

SELECT id, age(shipped_on, ordered_on), age(ordered_on, DATE '2026-03-01') FROM orders

SELECT customer_id, max(placed_at::timestamp) - min(placed_at::timestamp) FROM orders GROUP BY 1

SELECT avg(shipped_on - ordered_on) FROM orders

SELECT id FROM orders WHERE ordered_on BETWEEN '2025-02-01' AND '2025-02-28'

SELECT id FROM orders WHERE ordered_on >= DATE '2025-06-30' - INTERVAL '90 days'

SELECT strftime(ordered_on, '%Y-%m'), count(*) FROM orders GROUP BY ALL
-- postgres
SELECT to_char(ordered_on, 'YYYY-MM'), count(*) FROM orders GROUP BY 1

SELECT id, date_diff('day', ordered_on, shipped_on) FROM orders
-- postgres
SELECT id, shipped_on - ordered_on FROM orders

SELECT d::date, count(o.id) FROM generate_series(DATE '2025-01-01', DATE '2025-01-31', INTERVAL '1 day') AS s(d)
LEFT JOIN orders o ON o.ordered_on = d::date GROUP BY 1

SELECT id, CAST(amount AS INTEGER), CAST(amount * rate AS DECIMAL(10,2)) FROM orders

SELECT id, CAST(rate AS NUMERIC), weight::numeric, (id || '.0625')::numeric FROM orders

SELECT sum(weight::numeric), sum(weight::numeric * amount) FROM orders

SELECT status, round(avg(weight)::numeric, 2), round(avg(amount), 2) FROM orders GROUP BY status

SELECT id::text || ':' || status, amount::text, (quantity > 2)::int FROM orders

SELECT sum(amount * quantity * (1 - rate)), sum(quantity), sum(-amount) FROM orders

SELECT id, amount * amount * amount * amount * rate FROM orders

SELECT id, CASE WHEN status = 'paid' THEN fee * (1 - rate) ELSE fee END FROM orders

SELECT 'gross', sum(amount) FROM orders UNION ALL SELECT 'tax', sum(amount * rate) FROM orders

SELECT customer_id, coalesce(sum(fee), 0.125), greatest(sum(fee), sum(fee * rate)) FROM orders GROUP BY 1

SELECT 100.0 * count(*) FILTER (WHERE status = 'paid') / count(*) FROM orders

SELECT count(shipped_on)::numeric / count(*) FROM orders

SELECT customer_id, sum(amount) / NULLIF(sum(quantity - 1), 0) FROM orders GROUP BY 1

SELECT status, round(100 * sum(amount) / sum(sum(amount)) OVER (), 1) FROM orders GROUP BY status

SELECT id, quantity // 2, quantity % 2, ceil(amount), floor(-amount), abs(-fee), power(quantity, 19) FROM orders
-- postgres
SELECT id, quantity / 2, quantity % 2, ceil(amount), floor(-amount), abs(-fee), power(quantity, 19) FROM orders

SELECT stddev(weight), var_pop(weight), corr(weight, id * id) FROM orders

SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY weight), percentile_disc(0.9) WITHIN GROUP (ORDER BY days) FROM orders

SELECT id, sum(quantity) OVER (ORDER BY id ROWS BETWEEN 2 PRECEDING AND CURRENT ROW) FROM orders

SELECT id, sum(amount) OVER (PARTITION BY customer_id ORDER BY ordered_on, id) FROM orders

SELECT id, count(*) OVER (ORDER BY ordered_on RANGE BETWEEN INTERVAL '7 days' PRECEDING AND CURRENT ROW) FROM orders

SELECT id, ordered_on - lag(ordered_on) OVER w, lead(amount, 1, 0) OVER w FROM orders
WINDOW w AS (PARTITION BY customer_id ORDER BY ordered_on, id)

SELECT id, rank() OVER (ORDER BY shipped_on DESC), dense_rank() OVER (ORDER BY fee), ntile(4) OVER (ORDER BY id) FROM orders

SELECT id FROM orders QUALIFY row_number() OVER (PARTITION BY customer_id ORDER BY amount DESC, id) = 1
-- postgres
SELECT DISTINCT ON (customer_id) id FROM orders ORDER BY customer_id, amount DESC, id

SELECT DISTINCT ON (customer_id) customer_id, shipped_on FROM orders ORDER BY customer_id, shipped_on DESC

SELECT min(day), count(*) FROM (
  SELECT day, day - row_number() OVER (ORDER BY day)::int AS island FROM (SELECT DISTINCT ordered_on AS day FROM orders) d
) i GROUP BY island

SELECT id, shipped_on FROM orders ORDER BY shipped_on DESC, id LIMIT 15 OFFSET 2

SELECT c.name, o.id FROM customers c,
LATERAL (SELECT id FROM orders WHERE customer_id = c.id ORDER BY amount DESC, id LIMIT 2) o

SELECT c.id, o.total FROM customers c
LEFT JOIN LATERAL (SELECT sum(amount) AS total FROM orders WHERE customer_id = c.id) o ON true

WITH RECURSIVE chain AS (
  SELECT id, 0 AS depth, name AS path FROM customers WHERE referred_by IS NULL
  UNION ALL SELECT c.id, depth + 1, path || ' > ' || c.name FROM customers c JOIN chain ON c.referred_by = chain.id
) SELECT * FROM chain

WITH RECURSIVE months(month) AS (
  SELECT DATE '2025-01-01' UNION ALL SELECT (month + INTERVAL '1 month')::date FROM months WHERE month < '2025-08-01'
) SELECT month, (SELECT count(*) FROM orders WHERE date_trunc('month', ordered_on)::date = month) FROM months

SELECT customer_id, sum(CASE WHEN status = 'paid' THEN amount ELSE 0 END), sum(CASE WHEN status = 'open' THEN 1 END)
FROM orders GROUP BY 1

PIVOT orders ON status USING sum(amount) GROUP BY customer_id
-- postgres
SELECT customer_id, sum(amount) FILTER (WHERE status = 'on_hold'), sum(amount) FILTER (WHERE status = 'open'),
sum(amount) FILTER (WHERE status = 'paid') FROM orders GROUP BY 1

SELECT * FROM (SELECT customer_id, status FROM orders) PIVOT (count(*) FOR status IN ('paid', 'open'))
-- postgres
SELECT customer_id, count(*) FILTER (WHERE status = 'paid'), count(*) FILTER (WHERE status = 'open') FROM orders GROUP BY 1

UNPIVOT (SELECT id, quantity, days FROM orders) ON quantity, days INTO NAME measure VALUE n
-- postgres
SELECT id, measure, n FROM orders, LATERAL (VALUES ('quantity', quantity), ('days', days)) v(measure, n)

SELECT status, customer_id, grouping(status), sum(amount) FROM orders GROUP BY ROLLUP (status, customer_id)

SELECT Customers.Name, SUM(O.Amount) AS "Total Spent" FROM CUSTOMERS JOIN Orders o ON O.Customer_ID = customers.ID
GROUP BY Customers.NAME HAVING SUM(o.AMOUNT) > 100

SELECT id FROM orders o WHERE 3 < (SELECT 0.5 * sum(quantity) FROM orders WHERE customer_id = o.customer_id)

SELECT name FROM customers c WHERE NOT EXISTS (SELECT 1 FROM orders WHERE customer_id = c.id AND status = 'open')

SELECT id FROM customers WHERE id NOT IN (SELECT referred_by FROM customers)

SELECT id FROM orders WHERE amount >= ALL (SELECT amount FROM orders WHERE status = 'open')

SELECT id FROM customers EXCEPT SELECT customer_id FROM orders INTERSECT SELECT referred_by FROM customers

SELECT c.id, o.id FROM customers c FULL JOIN orders o ON o.customer_id = c.id AND o.status = 'paid'

SELECT id FROM orders WHERE status LIKE 'on\_%' ESCAPE '\' OR status ILIKE 'PA%'

SELECT upper(country), split_part(name, ' ', 2), left(name, 3), position('e' IN name), lpad(id::text, id, '0'),
regexp_replace(name, '[aeiou]', '', 'g'), concat(name, referred_by), length(name) FROM customers

SELECT customer_id, string_agg(DISTINCT status, ', ' ORDER BY status), array_agg(id ORDER BY id), bool_and(quantity > 1)
FROM orders GROUP BY 1

SELECT country || '!', length(country), count(*) FROM customers WHERE country IN ('NO', 'USA') GROUP BY 1, 2

SELECT id, token FROM customers WHERE token = 'C4CA4238-A0B9-2382-0DCC-509A6F75849B'

SELECT id, profile ->> 'tier', (profile ->> 'score')::numeric FROM customers WHERE (profile ->> 'tier') IS DISTINCT FROM 'b'
