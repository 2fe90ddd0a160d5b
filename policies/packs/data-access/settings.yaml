# The first rule that matches decides: denials come before holds, and rate limits last.
#
# With `read_as: sql`, a pattern is tested on each statement as one line: no comments, names in lower
# case, and one space between tokens.
default_verdict: allow
rules:
  # SQL

  # No statement is empty, so this matches only what cannot be read. That would match the denials too.
  - label: sql-unreadable
    tool_name_glob: &sql-tools 'sql.{query,*_query,query_table,execute_sql*,run_sql*,pg_psql,*_migration}'
    args_match:
      path: &sql "$..['sql','query','sql_query','statement','command','sqlStatements','sql_statements','migrationSql','migration_sql']"
      read_as: sql
      op: eq
      value: ''
    verdict: deny
    reason: this is not SQL text, or a string or a comment in it never ends; correct it and send it again

  - label: sql-run-program
    tool_name_glob: *sql-tools
    args_match:
      path: *sql
      read_as: sql
      op: regex
      value: |-
        (?x) (?:^|\ ) (?: copy \ .* \ (?:to|from) \ program \ '
          | (?: \[\  | " )? (?: xp_cmdshell | sp_oacreate | sp_execute_external_script ) "? (?:\ |$)
          | "? (?: sys_exec | sys_eval | load_extension ) "? \ \(
          | language \ ['"]? (?i: plpython3?u | plperlu | plsh ) ['"]? (?:\ |$)
          | \\ \ ! )
    verdict: deny
    reason: SQL may not run programs on the database's host; use plain queries

  - label: sql-drop-database
    tool_name_glob: *sql-tools
    args_match:
      path: *sql
      read_as: sql
      op: regex
      value: |-
        (?:^| )drop database 
    verdict: deny
    reason: &drop-database an agent may not drop a database; tell the user which one, and let them do it

  - label: sql-file-access
    tool_name_glob: *sql-tools
    args_match:
      path: *sql
      read_as: sql
      op: regex
      value: |-
        (?x) (?:^|\ ) "? (?: pg_read_(?:binary_)?file | pg_ls_dir | pg_file_write | lo_import | lo_export | load_file
          | readfile | writefile | read_text | read_blob | openrowset ) "? \ \(
        | \ into \ (?:outfile|dumpfile) \  | (?:^|\ ) bulk \ insert \  | (?:^|\ ) copy \ .* \ (?:to|from) \ ' [^\ ]* ' (?: $ | \ [^)] )
        | ^ (?: load \ .* infile | attach | vacuum (?:\ .*)? \ into ) \ (?:.|$)
    verdict: pending_approval
    reason: this reads or writes files from the database; use SELECT or INSERT instead

  - label: sql-drop-or-truncate
    tool_name_glob: *sql-tools
    args_match:
      path: *sql
      read_as: sql
      op: regex
      value: |-
        (?x) (?:^|\ ) (?: truncate \ [^(] | drop \ (?:temporary\ )? (?:tables?|schema|owned) \ . | or \ replace \ table \ . )
        | ^ alter \ table \ .* \ drop \ (?: column \ . | partition \ . | if \ exists \ . | (?!default)\S+ (?: $ | \ (?: , | cascade | restrict ) ) )
    verdict: pending_approval
    reason: this destroys stored data; rename the table or column instead, or wait for approval

  # However it is written, a statement that picks every row is also given in this form.
  - label: sql-delete-without-where
    tool_name_glob: *sql-tools
    args_match:
      path: *sql
      read_as: sql
      op: regex
      value: |-
        ^delete from .* where true$
    verdict: pending_approval
    reason: this deletes every row; add a WHERE clause that picks the rows

  - label: sql-update-without-where
    tool_name_glob: *sql-tools
    args_match:
      path: *sql
      read_as: sql
      op: regex
      value: |-
        ^update .* where true$
    verdict: pending_approval
    reason: this changes every row; add a WHERE clause that picks the rows

  - label: sql-privileges
    tool_name_glob: *sql-tools
    args_match:
      path: *sql
      read_as: sql
      op: regex
      value: |-
        (?x) (?: (?:^|\ ) (?: grant | revoke ) (?:\ .*)? \ (?:to|from) | ^ reassign
          | (?:^|\ ) (?:create|alter|drop) \ (?: user | role | login | default \ privileges ) | ^ (?:create|alter|drop) \ group
          | ^ set \ (?:(?:local|session)\ )? (?: role | password | authorization )
          | ^ alter \ .* \ owner \ to ) (?:\ |$)
    verdict: pending_approval
    reason: this changes accounts or privileges; tell the user what access is needed

  - label: sql-weaken-protection
    tool_name_glob: *sql-tools
    args_match:
      path: *sql
      read_as: sql
      op: regex
      value: |-
        (?x) (?: ^ alter \ system | ^ (?:alter|drop) \ policy | ^ set \ (?:@@\ ?|@\ @\ ?)? (?:global|persist\w*)
          | (?: ^ set \ (?:.*\ )? "? | set_config \ \( \ ' ) (?i: session_replication_role | (?:default_)?transaction_read_only ) ["']?
          | ^ (?:set|begin|start) \ (?:.*\ )? read \ write
          | ^ alter \ table \ .* \ (?: (?:disable|no\ force) \ row \ level | disable \ trigger )
          | (?:^|\ ) sp_configure ) (?:\ |$)
    verdict: pending_approval
    reason: this changes the server's settings or switches off a safeguard; work within them, or wait for approval

  - label: sql-dynamic
    tool_name_glob: *sql-tools
    args_match:
      path: *sql
      read_as: sql
      op: regex
      value: |-
        (?x) ^ (?: do \ (?: ' | language ) | prepare \ \S+ \ from )
        | (?:^|\ ) (?: exec(?:ute)? \ (?: \( | immediate \ . ) | sp_executesql (?:\ |$) | dblink(?:_exec)? \ \( )
    verdict: pending_approval
    reason: SQL that is built at run time cannot be checked; send the statements themselves

  # These two rules are about the order of statements, so they read the text itself. The group that
  # begins with `\s|` is white space or a comment. Migrations have many statements, and are left out.
  - label: sql-after-commit
    tool_name_glob: &sql-queries 'sql.{query,*_query,query_table,execute_sql*,run_sql*,pg_psql}'
    args_match:
      path: *sql
      op: regex
      value: |-
        (?isx) (?:^|;) (?:\s|(?:--|\#)[^\n]*[\r\n]|/\*.*\*/|/\*!\d*)* (?:commit|rollback|abort|end) (?-u:\b) [^;]* ;
        (?:;|(?:\s|(?:--|\#)[^\n]*[\r\n]|/\*.*\*/|/\*!\d*))* [a-z(]
    verdict: pending_approval
    reason: a statement after COMMIT or ROLLBACK escapes a read-only transaction; send it in a call of its own

  # The first group steps over strings, and over whatever else may hold a lone quote.
  - label: sql-stacked-statements
    tool_name_glob: *sql-queries
    args_match:
      - path: *sql
        op: regex
        value: |-
          (?isx) ^ (?: [^'] | '(?:[^']|\\')*' | "[^"]*" | `[^`]*` | \[[^\]]*\] | \$\w*\$.*\$ | (?:--|\#)[^\n]* | /\*.*\*/ )*
          ; (?:\s|(?:--|\#)[^\n]*[\r\n]|/\*.*\*/|/\*!\d*)*
          (?: insert | update | delete | merge | replace | create | alter | drop | copy | call | exec | execute
            | with (?-u:\b) [^;]* (?-u:\b) (?:insert|update|delete) ) (?-u:\b)
      - { path: *sql, op: regex, value: '(?i)^\s*(?:begin|start\s+transaction)\s*;', not: true }
    verdict: pending_approval
    reason: a statement that writes follows another; send one in each call, or put them between BEGIN and COMMIT

  - label: sql-bulk-read
    tool_name_glob: *sql-tools
    args_match:
      path: *sql
      read_as: sql
      op: regex
      value: |-
        (?x) ^ (?= (?:.*\ )? select \ (?:.*\ )? from \ . | (?:table|copy) \ . )
        (?! .* \ (?: (?: where | group \ by | information_schema | pg_catalog | sqlite_master | (?:limit|top|first) \ [0-9]{1,3} ) (?:\ |$)
          | (?:count|sum|avg|min|max) \ \( ) )
    rate_limit: { limit: 20, window_seconds: 600 }
    verdict: pending_approval
    reason: more than 20 whole-table reads in ten minutes; add WHERE or a LIMIT below 1000, or aggregate

  # Document databases. Some servers take a filter or pipeline as JSON, and some as a string of
  # JSON. `$[?@..['$key'] || @ >= '']` selects what holds the key, which matches since it is not a
  # string, and every string, which the regex tests.

  - label: documents-drop-database
    tool_name_glob: documents.drop-database
    verdict: deny
    reason: *drop-database

  - label: documents-drop-collection
    tool_name_glob: 'documents.{drop-collection,dynamodb_table_delete}'
    verdict: pending_approval
    reason: this destroys stored data; rename the collection instead, or wait for approval

  - label: documents-overwrite-collection
    tool_name_glob: 'documents.{aggregate,aggregate-data}'
    args_match:
      path: $[?@..['$out','$merge'] || @ >= '']
      op: regex
      value: '"\$(?:out|merge)"'
    verdict: pending_approval
    reason: this can overwrite a collection; leave out $out and $merge, and read the result instead

  - label: documents-rename-over
    tool_name_glob: documents.rename-collection
    args_match: { path: $.dropTarget, op: eq, value: true }
    verdict: pending_approval
    reason: this drops the collection that has the new name; choose a free name, without `dropTarget`

  # No filter, an empty one, or a string too short for `{"a":1}`. The path then selects every
  # argument, and the empty regex matches.
  - label: documents-empty-filter
    tool_name_glob: 'documents.{delete-many,update-many,delete-document,update-document}'
    args_match:
      path: $[?!$.filter || $.filter == null || length($.filter) == 0 || ($.filter >= '' && length($.filter) < 7)]
      op: regex
      value: ''
    verdict: pending_approval
    reason: an empty filter matches every document; add one that picks the documents

  - label: documents-javascript
    tool_name_glob: 'documents.{find,count,aggregate,export,*-many,*-document,*-documents,*-data}'
    args_match:
      path: $[?@..['$where','$function','$accumulator'] || @ >= '']
      op: regex
      value: '"\$(?:where|function|accumulator)"'
    verdict: pending_approval
    reason: this runs JavaScript in the database; use query operators or $expr instead

  - label: documents-users
    tool_name_glob: 'documents.{create-user,drop-user,atlas-create-db-user,atlas-create-access-list}'
    verdict: pending_approval
    reason: this changes who can reach the database; tell the user what access is needed

  - label: documents-bulk-read
    tool_name_glob: 'documents.{find,find-documents,export-data,firestore_list_documents}'
    rate_limit: { limit: 10000, sum: $.limit, window_seconds: 3600 }
    verdict: pending_approval
    reason: more than 10,000 documents asked for in an hour; narrow the filter, or count or aggregate

  - label: documents-bulk-export
    tool_name_glob: 'documents.{export,export-data,dynamodb_item_scan}'
    rate_limit: { limit: 10, window_seconds: 3600 }
    verdict: pending_approval
    reason: more than 10 exports or scans in an hour; query for the documents that you need
