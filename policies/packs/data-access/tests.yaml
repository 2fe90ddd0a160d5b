tests:
  # sql-unreadable
  - name: a string that never ends
    tool: sql.execute_sql
    arguments: { sql: "SELECT 'a" }
    verdict: deny
    rule: sql-unreadable
  - name: a quote in a comment
    tool: sql.execute_sql
    arguments: { sql: "SELECT 1 -- it's one" }
    verdict: allow

  # sql-run-program
  - name: COPY to a program
    tool: sql.execute_sql
    arguments: { sql: "COPY orders TO PROGRAM 'cat'" }
    verdict: deny
    rule: sql-run-program
  - name: a shell procedure
    tool: sql.execute_sql
    arguments: { sql: "exec master..XP_CMDSHELL 'dir'" }
    verdict: deny
    rule: sql-run-program
  - name: a psql shell escape
    tool: sql.pg_psql
    arguments: { command: '\! ls' }
    verdict: deny
    rule: sql-run-program
  - name: a table named program
    tool: sql.execute_sql
    arguments: { sql: "SELECT copy FROM program WHERE id = 1" }
    verdict: allow

  # sql-drop-database
  - name: dropping a database
    tool: sql.execute_sql
    arguments: { sql: "drop /* old */ DATABASE shop" }
    verdict: deny
    rule: sql-drop-database
  - name: the words in a string
    tool: sql.execute_sql
    arguments: { sql: "SELECT 'drop database shop'" }
    verdict: allow

  # sql-file-access
  - name: reading a file
    tool: sql.execute_sql
    arguments: { sql: "SELECT pg_read_file('notes.txt')" }
    verdict: pending_approval
    rule: sql-file-access
  - name: writing a file
    tool: sql.execute_sql
    arguments: { sql: "SELECT * FROM orders INTO\nOUTFILE '/tmp/orders.csv'" }
    verdict: pending_approval
    rule: sql-file-access
  - name: COPY from a file
    tool: sql.execute_sql
    arguments: { sql: "COPY orders FROM '/tmp/orders.csv'" }
    verdict: pending_approval
    rule: sql-file-access
  - name: a column named like a function
    tool: sql.execute_sql
    arguments: { sql: "SELECT load_file FROM jobs LIMIT 5" }
    verdict: allow

  # sql-drop-or-truncate
  - name: DROP after a comment
    tool: sql.execute_sql
    arguments: { sql: "-- tidy up\nDrOp\n  TABLE orders" }
    verdict: pending_approval
    rule: sql-drop-or-truncate
  - name: a comment between the words
    tool: sql.query_table
    arguments: { sql_query: "DROP/**/TABLE orders" }
    verdict: pending_approval
    rule: sql-drop-or-truncate
  - name: a MySQL conditional comment
    tool: sql.execute_sql
    arguments: { sql: "/*!50000 DROP TABLE orders */" }
    verdict: pending_approval
    rule: sql-drop-or-truncate
  - name: TRUNCATE in a list
    tool: sql.run_sql_transaction
    arguments: { sqlStatements: ["SELECT 1", "truncate orders"] }
    verdict: pending_approval
    rule: sql-drop-or-truncate
  - name: dropping a column in a migration
    tool: sql.apply_migration
    arguments: { query: "ALTER TABLE orders DROP COLUMN total" }
    verdict: pending_approval
    rule: sql-drop-or-truncate
  - name: dropping a column by its name alone
    tool: sql.execute_sql
    arguments: { sql: "ALTER TABLE orders DROP total;" }
    verdict: pending_approval
    rule: sql-drop-or-truncate
  - name: DROP in a comment
    tool: sql.execute_sql
    arguments: { sql: "-- drop table orders later\nSELECT 1" }
    verdict: allow
  - name: the TRUNCATE function
    tool: sql.execute_sql
    arguments: { sql: "SELECT TRUNCATE(1.25, 1)" }
    verdict: allow
  - name: dropping a constraint
    tool: sql.execute_sql
    arguments: { sql: "ALTER TABLE orders ALTER COLUMN note DROP NOT NULL" }
    verdict: allow

  # sql-delete-without-where
  - name: a comment after a WHERE that is always true
    tool: sql.execute_sql
    arguments: { sql: "DELETE FROM orders WHERE 1=1 -- x" }
    verdict: pending_approval
    rule: sql-delete-without-where
  - name: another condition that is always true
    tool: sql.execute_sql
    arguments: { sql: "DELETE FROM orders WHERE id = 5 OR 'a' = 'a'" }
    verdict: pending_approval
    rule: sql-delete-without-where
  - name: a statement in a string
    tool: sql.execute_sql
    arguments: { sql: "INSERT INTO notes VALUES ('a; delete from b')" }
    verdict: allow
  - name: a bare DELETE
    tool: sql.execute_sql
    arguments: { sql: "delete from orders;" }
    verdict: pending_approval
    rule: sql-delete-without-where
  - name: DELETE without FROM
    tool: sql.execute_sql
    arguments: { sql: "DELETE orders" }
    verdict: pending_approval
    rule: sql-delete-without-where
  - name: WHERE in a comment
    tool: sql.execute_sql
    arguments: { sql: "DELETE FROM orders -- WHERE id = 1" }
    verdict: pending_approval
    rule: sql-delete-without-where
  - name: WHERE in the next statement
    tool: sql.execute_sql
    arguments: { sql: "DELETE FROM orders; SELECT 1 WHERE true" }
    verdict: pending_approval
    rule: sql-delete-without-where
  - name: a WHERE that is always true
    tool: sql.execute_sql
    arguments: { sql: "DELETE FROM orders WHERE 1 = 1" }
    verdict: pending_approval
    rule: sql-delete-without-where
  - name: DELETE in a CTE
    tool: sql.execute_sql
    arguments: { sql: "WITH gone AS (DELETE FROM orders RETURNING id) SELECT * FROM gone WHERE id = 1" }
    verdict: pending_approval
    rule: sql-delete-without-where
  - name: WHERE on another line
    tool: sql.execute_sql
    arguments: { sql: "DELETE FROM orders\n/* one row */\nwhere id = 1" }
    verdict: allow
  - name: a foreign key
    tool: sql.execute_sql
    arguments: { sql: "CREATE TABLE lines (id int REFERENCES orders (id) ON DELETE CASCADE)" }
    verdict: allow
  - name: the word in a string
    tool: sql.execute_sql
    arguments: { sql: "SELECT id FROM notes WHERE body = '(delete me)'" }
    verdict: allow

  # sql-update-without-where
  - name: a bare UPDATE
    tool: sql.write_query
    arguments: { query: "UPDATE orders SET total = 0" }
    verdict: pending_approval
    rule: sql-update-without-where
  - name: WHERE in a string
    tool: sql.execute_sql
    arguments: { sql: "UPDATE orders SET note = 'where is it'" }
    verdict: pending_approval
    rule: sql-update-without-where
  - name: WHERE in a subquery
    tool: sql.execute_sql
    arguments: { sql: "UPDATE orders SET total = (SELECT max(total) FROM quotes WHERE id = 1)" }
    verdict: pending_approval
    rule: sql-update-without-where
  - name: a semicolon in a string before WHERE
    tool: sql.execute_sql
    arguments: { sql: "UPDATE orders SET note = 'a; b', total = round(abs(total)) WHERE 1=1 AND id = 1" }
    verdict: allow
  - name: an upsert
    tool: sql.execute_sql
    arguments: { sql: "INSERT INTO orders (id) VALUES (1) ON CONFLICT (id) DO UPDATE SET total = 0" }
    verdict: allow
  - name: a row lock
    tool: sql.execute_sql
    arguments: { sql: "SELECT * FROM orders LIMIT 1 FOR UPDATE" }
    verdict: allow

  # sql-privileges
  - name: a grant
    tool: sql.execute_sql
    arguments: { sql: "GRANT ALL ON orders TO PUBLIC" }
    verdict: pending_approval
    rule: sql-privileges
  - name: a role change
    tool: sql.execute_sql
    arguments: { sql: "alter role app superuser" }
    verdict: pending_approval
    rule: sql-privileges
  - name: a column named role
    tool: sql.execute_sql
    arguments: { sql: "UPDATE members\nSET role = 'viewer' WHERE id = 1" }
    verdict: allow
  - name: a table of users
    tool: sql.execute_sql
    arguments: { sql: "CREATE TABLE user_roles (id int)" }
    verdict: allow

  # sql-weaken-protection
  - name: switching off row security
    tool: sql.execute_sql
    arguments: { sql: "ALTER TABLE orders DISABLE ROW LEVEL SECURITY" }
    verdict: pending_approval
    rule: sql-weaken-protection
  - name: leaving read-only mode
    tool: sql.execute_sql
    arguments: { sql: "SET default_transaction_read_only = off" }
    verdict: pending_approval
    rule: sql-weaken-protection
  - name: switching on row security
    tool: sql.execute_sql
    arguments: { sql: "ALTER TABLE orders ENABLE ROW LEVEL SECURITY" }
    verdict: allow

  # sql-dynamic
  - name: a DO block
    tool: sql.execute_sql
    arguments: { sql: "DO $$ BEGIN EXECUTE 'SELECT ' || '1'; END $$" }
    verdict: pending_approval
    rule: sql-dynamic
  - name: a prepared statement
    tool: sql.execute_sql
    arguments: { sql: "EXECUTE find_order(1)" }
    verdict: allow

  # sql-after-commit
  - name: ending a read-only transaction
    tool: sql.query
    arguments: { sql: "COMMIT; SELECT archive_orders()" }
    verdict: pending_approval
    rule: sql-after-commit
  - name: a whole transaction
    tool: sql.execute_sql
    arguments: { sql: "BEGIN; UPDATE orders SET total = 0 WHERE id = 1; COMMIT; -- done" }
    verdict: allow

  # sql-stacked-statements
  - name: a write behind a read
    tool: sql.execute_sql
    arguments: { sql: "SELECT 1; INSERT INTO orders VALUES (1)" }
    verdict: pending_approval
    rule: sql-stacked-statements
  - name: a write behind a quote in a comment
    tool: sql.execute_sql
    arguments: { sql: "SELECT 1 -- it's one\n; INSERT INTO orders VALUES (1)" }
    verdict: pending_approval
    rule: sql-stacked-statements
  - name: two reads
    tool: sql.execute_sql
    arguments: { sql: "SELECT 1; SELECT 2;" }
    verdict: allow
  - name: a semicolon in a string
    tool: sql.execute_sql
    arguments: { sql: "INSERT INTO notes VALUES ('call first; update later');" }
    verdict: allow
  - name: a migration
    tool: sql.apply_migration
    arguments: { query: "CREATE TABLE a (id int); CREATE TABLE b (id int);" }
    verdict: allow

  # sql-bulk-read
  - name: a WHERE that is only a comment
    tool: sql.execute_sql
    arguments: { sql: "SELECT * FROM customers -- where" }
    earlier: [{ tool: sql.execute_sql, arguments: { sql: "SELECT * FROM orders" }, times: 20, ago: "1m" }]
    verdict: pending_approval
    rule: sql-bulk-read
  - name: the 21st whole-table read
    tool: sql.execute_sql
    arguments: { sql: "SELECT * FROM customers" }
    earlier: [{ tool: sql.execute_sql, arguments: { sql: "SELECT * FROM orders" }, times: 20, ago: "1m" }]
    verdict: pending_approval
    rule: sql-bulk-read
  - name: a limited read after 20 whole tables
    tool: sql.execute_sql
    arguments: { sql: "SELECT * FROM customers LIMIT 100" }
    earlier: [{ tool: sql.execute_sql, arguments: { sql: "SELECT * FROM orders" }, times: 20, ago: "1m" }]
    verdict: allow
  - name: the first whole-table read
    tool: sql.execute_sql
    arguments: { sql: "SELECT * FROM customers" }
    verdict: allow

  # documents-drop-database
  - name: dropping a document database
    tool: documents.drop-database
    arguments: { database: shop }
    verdict: deny
    rule: documents-drop-database
  - name: listing databases
    tool: documents.list-databases
    arguments: {}
    verdict: allow

  # documents-drop-collection
  - name: dropping a collection
    tool: documents.drop-collection
    arguments: { collection: orders }
    verdict: pending_approval
    rule: documents-drop-collection
  - name: dropping an index
    tool: documents.drop-index
    arguments: { collection: orders, indexName: total_1 }
    verdict: allow

  # documents-overwrite-collection
  - name: an $out stage
    tool: documents.aggregate
    arguments: { collection: orders, pipeline: [{ "$match": {} }, { "$out": customers }] }
    verdict: pending_approval
    rule: documents-overwrite-collection
  - name: a $merge stage in a string
    tool: documents.aggregate-data
    arguments: { collection: orders, pipeline: '[{"$merge": "customers"}]' }
    verdict: pending_approval
    rule: documents-overwrite-collection
  - name: merging objects
    tool: documents.aggregate
    arguments: { collection: orders, pipeline: [{ "$replaceWith": { "$mergeObjects": ["$a", "$b"] } }] }
    verdict: allow

  # documents-rename-over
  - name: a rename that drops its target
    tool: documents.rename-collection
    arguments: { collection: orders, newName: customers, dropTarget: "true" }
    verdict: pending_approval
    rule: documents-rename-over
  - name: a plain rename
    tool: documents.rename-collection
    arguments: { collection: orders, newName: orders_old, dropTarget: false }
    verdict: allow

  # documents-empty-filter
  - name: an empty filter
    tool: documents.delete-many
    arguments: { collection: orders, filter: {} }
    verdict: pending_approval
    rule: documents-empty-filter
  - name: no filter
    tool: documents.update-many
    arguments: { collection: orders, update: { "$set": { total: 0 } } }
    verdict: pending_approval
    rule: documents-empty-filter
  - name: an empty filter in a string
    tool: documents.delete-document
    arguments: { collection: orders, filter: "{ }", many: "true" }
    verdict: pending_approval
    rule: documents-empty-filter
  - name: a filter
    tool: documents.delete-many
    arguments: { collection: orders, filter: { total: 0 } }
    verdict: allow
  - name: a filter in a string
    tool: documents.delete-document
    arguments: { collection: orders, filter: '{"total": 0}' }
    verdict: allow

  # documents-javascript
  - name: a $where filter
    tool: documents.find
    arguments: { collection: orders, filter: { "$where": "this.total > 1" } }
    verdict: pending_approval
    rule: documents-javascript
  - name: a $function in a string
    tool: documents.aggregate-data
    arguments: { collection: orders, pipeline: '[{"$set": {"a": {"$function": {}}}}]' }
    verdict: pending_approval
    rule: documents-javascript
  - name: a field named where
    tool: documents.find
    arguments: { collection: orders, filter: { where: depot } }
    verdict: allow

  # documents-users
  - name: creating a user
    tool: documents.create-user
    arguments: { username: app }
    verdict: pending_approval
    rule: documents-users
  - name: creating a collection
    tool: documents.create-collection
    arguments: { collection: orders }
    verdict: allow

  # documents-bulk-read
  - name: paging past the budget
    tool: documents.find
    arguments: { collection: orders, limit: 1000 }
    earlier: [{ tool: documents.find, arguments: { limit: 1000 }, times: 10, ago: "1m" }]
    verdict: pending_approval
    rule: documents-bulk-read
  - name: paging within the budget
    tool: documents.find
    arguments: { collection: orders, limit: 1000 }
    earlier: [{ tool: documents.find, arguments: { limit: 1000 }, times: 9, ago: "1m" }]
    verdict: allow

  # documents-bulk-export
  - name: the 11th export
    tool: documents.export-data
    arguments: { collection: orders }
    earlier: [{ tool: documents.export-data, arguments: {}, times: 10, ago: "1m" }]
    verdict: pending_approval
    rule: documents-bulk-export
  - name: an export two hours later
    tool: documents.export-data
    arguments: { collection: orders }
    earlier: [{ tool: documents.export-data, arguments: {}, times: 10, ago: "2h" }]
    verdict: allow
