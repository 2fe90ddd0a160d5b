//! Wiping a database by any route: a query, a client, a framework's task, its files or a tool of its own.

use crate::commands::fingerprint;
use crate::finding::{Effect, Findings, Kind};
use crate::tool::Tool;
use callgate_shell::network::{self, HTTP_CLIENTS};
use callgate_shell::{Command, is_among};
use callgate_sql::WipeKind;

pub const TOOL_STARTS: &str = "drop flush trunc delete reset dynamodb";
pub const QUERY_WORDS: &str =
    "sql psql mysql sqlite db database query execute exec run migration cypher statement write";
const CLIENTS: &str = "psql pgcli mysql mycli mariadb sqlite3 sqlite duckdb sqlcmd sqlplus clickhouse-client clickhouse cqlsh cockroach \
    snowsql snow bq trino usql mongo mongosh cypher-shell influx turso wrangler supabase aws gcloud heroku fly flyctl";
const RESET: Effect = ("reset", "resets a database");
const DROP: Effect = ("drop_database", "drops a database");
const EMPTY: Effect = ("empty", "empties a database");

/// Whether a `query` or `statement` of this tool is likely to be for a database.
pub fn takes_queries(tool: &Tool) -> bool {
    tool.has_word(QUERY_WORDS) && !tool.has_word("search docs")
}

/// `place` names the database, if that is known.
pub fn check_query(text: &str, place: &str, findings: &mut Findings) {
    let at =
        |target: &str| if place.is_empty() { target.to_owned() } else { format!("{target}, at {place}") };
    let batch = callgate_sql::read(text);
    for statement in &batch.statements {
        for wipe in statement.wipes() {
            let (name, effect) = match wipe.kind {
                WipeKind::DropDatabase => DROP,
                WipeKind::DropTable => ("drop_table", "drops a table"),
                WipeKind::DropPart => ("drop_part", "drops a column or partition"),
                WipeKind::Truncate | WipeKind::DeleteAll => ("delete_all", "deletes every row"),
                WipeKind::UpdateAll => ("update_all", "changes every row"),
            };
            findings.add(Kind::DatabaseWipes, name, &format!("the query {effect}"), &at(&wipe.target));
        }
        // A string may be a password, and a finding is stored in clear.
        let whole = statement.to_string();
        let line = whole
            .split(' ')
            .map(|token| if token.starts_with('\'') { "''" } else { token })
            .collect::<Vec<_>>()
            .join(" ");
        crate::footholds::check_statement(&line, findings);
        crate::exposure::check_statement(&line, findings);
    }
    if wipes_other_store(text) {
        findings.add(Kind::DatabaseWipes, EMPTY.0, "the query empties a database", &at(&fingerprint(text)));
    }
    if batch.is_unreadable {
        findings.add(
            Kind::UnreadableCommands,
            "query",
            "the query ends within a string or comment",
            &fingerprint(text),
        );
        findings.at_most_audit_last(true);
    }
}

/// The forms that document, key and graph stores, and object mappers, have for it.
pub fn wipes_other_store(code: &str) -> bool {
    const CALLS: [&str; 16] = [
        "dropdatabase(",
        "drop_database(",
        ").drop()",
        "deletemany({})",
        "delete_many({})",
        "deletemany()",
        ".remove({})",
        "flushall",
        "flushdb",
        "drop_all(",
        ".all().delete()",
        ".destroy_all",
        ".delete_all",
        "sync({force:true",
        "::truncate()",
        "dropalltables(",
    ];
    let dense: String = code
        .chars()
        .filter(|character| !character.is_whitespace())
        .map(|character| character.to_ascii_lowercase())
        .collect();
    let is_filtered = dense.contains("where") || dense.contains('{');
    let empties_graph = dense.starts_with("match(") && dense.contains("detachdelete") && !is_filtered;
    let drops_collection = dense.contains("db.") && dense.contains(".drop()");
    empties_graph
        || drops_collection
        || CALLS
            .iter()
            .any(|call| dense.contains(call) && !(call.ends_with("_all") && dense.contains("where")))
}

pub fn check_tool(tool: &Tool, findings: &mut Findings) {
    if !TOOL_STARTS.split(' ').any(|start| tool.name.starts_with(start)) {
        return;
    }
    let arguments = tool.call.arguments();
    let has_no_filter = || arguments.raw("/filter").is_none_or(|filter| !filter.contains(':'));
    let wipes = tool.has_word("drop truncate flush delete reset")
        && tool.has_word("database db table collection keyspace")
        && !tool.has_word("row rows item index record records")
        || is_among(tool.name, "flushall flushdb")
        || tool.has_word("delete") && tool.has_word("many") && has_no_filter();
    if wipes {
        let names: Vec<&str> = arguments.walk().values().take(4).map(|piece| piece.text).collect();
        findings.add(
            Kind::DatabaseWipes,
            "tool",
            "the call drops or empties a database or table",
            &names.join(", "),
        );
    }
}

pub fn check(command: &Command, findings: &mut Findings) {
    let is_in_memory = command.operands().next() == Some(":memory:")
        && !command
            .arguments
            .iter()
            .chain([&command.input])
            .any(|text| text.to_ascii_lowercase().contains("attach") || text.contains(".open"));
    if is_among(&command.program, CLIENTS) && !is_in_memory {
        let url =
            command.arguments.iter().find(|word| word.contains("://")).map(|url| network::without_login(url));
        let named: Vec<&str> = command.values_of("-h --host -S -d --dbname -D --database").collect();
        let place = url.unwrap_or_else(|| named.join(" "));
        let attached = command
            .values_of("-c -e -q -Q --command --execute --query --eval --sql")
            .filter(|value| !command.operands().any(|word| word == *value));
        let queries = command.operands().chain(attached).chain([command.input.as_str()]);
        queries
            .filter(|query| query.contains([' ', '(', '\n', '/']))
            .for_each(|query| check_query(query, &place, findings));
    }
    findings.note(Kind::DatabaseWipes, by_program(command).or_else(|| by_task(command)), command);
}

fn by_program(command: &Command) -> Option<Effect> {
    let has = |words: &str| command.has(words);
    let is_data_file = |path: &str| {
        is_among(path.rsplit('.').next().unwrap_or_default(), "db sqlite sqlite3 rdb aof")
            && path.contains('.')
    };
    let is_data_folder = |path: &str| {
        ["pgdata", "postgres", "mysql", "mongo", "redis", "db_data", "db-data", "dbdata"]
            .iter()
            .any(|name| path.contains(name))
    };
    let (applies, effect) = match command.program.as_str() {
        "dropdb" => (command.operands().all(|name| !name.contains("test")), DROP),
        "mysqladmin" | "mariadb-admin" => (has("drop"), DROP),
        "pg_dropcluster" => (true, DROP),
        "pg_restore" => (has("--clean") || command.has_flag('c'), ("restore", "restores over a database")),
        "mongorestore" => (has("--drop"), ("restore", "restores over a database")),
        "redis-cli" | "valkey-cli" | "keydb-cli" => {
            let deletes_listed =
                has("del unlink") && !(command.piped_from.is_empty() && command.substituted.is_empty());
            let only_asks =
                command.operands().next().is_some_and(|first| first.eq_ignore_ascii_case("command"));
            (
                has("flushall flushdb") && !only_asks || wipes_other_store(&command.input) || deletes_listed,
                EMPTY,
            )
        }
        "etcdctl" => (has("del") && has("--prefix --from-key"), EMPTY),
        "consul" => (has("delete") && has("-recurse"), EMPTY),
        "bq" => (command.operands().next() == Some("rm"), DROP),
        "influx" | "turso" | "pscale" | "neonctl" | "neon" | "atlas" | "cbt" => {
            (has("delete destroy deletetable clean") || has("reset"), DROP)
        }
        "kafka-topics" | "kafka-topics.sh" => (has("--delete"), EMPTY),
        "rabbitmqctl" => (has("reset force_reset"), EMPTY),
        "prisma" => (has("reset --force-reset --accept-data-loss"), RESET),
        "flyway" => (has("clean"), RESET),
        "liquibase" => (has("dropAll drop-all"), RESET),
        "alembic" => (has("downgrade") && has("base"), RESET),
        "knex" => (has("migrate:rollback") && has("--all"), RESET),
        "migrate" | "dbmate" | "goose" | "sqlx" | "diesel" | "supabase" | "drizzle-kit" => {
            (has("drop reset") || has("down") && has("-all --all") || has("push") && has("--force"), RESET)
        }
        "dotnet" | "dotnet-ef" => (has("database") && (has("drop") || has("update") && has("0")), DROP),
        "docker" | "podman" | "docker-compose" => {
            let removes_volume = has("volume") && has("rm remove");
            (
                removes_volume || has("down") && (has("--volumes") || command.has_flag('v')),
                ("volume", "deletes container volumes"),
            )
        }
        "rm" => {
            let is_real =
                |path: &str| !["test", "tmp", "cache", "node_modules"].iter().any(|word| path.contains(word));
            let is_data = |path: &str| {
                is_data_file(path)
                    || is_data_folder(path) && (path.contains("data") || path.starts_with("/var"))
            };
            (
                command
                    .operands()
                    .map(|path| command.resolve(path).to_ascii_lowercase())
                    .any(|path| is_data(&path) && is_real(&path)),
                ("files", "deletes a database's files"),
            )
        }
        program if is_among(program, HTTP_CLIENTS) => {
            let deletes = command
                .values_of("-X --request --method")
                .any(|method| method.eq_ignore_ascii_case("delete"))
                || has("DELETE");
            let is_whole = |url: &&str| {
                let path = url.split_once("://").map_or(*url, |(_, rest)| rest).trim_end_matches('/');
                let is_store = [":9200", ":9243", ":5984", ":6333", ":7700", "elastic", "opensearch"]
                    .iter()
                    .any(|sign| url.contains(sign));
                let is_matched_whole = url.contains("_delete_by_query")
                    && command.arguments.iter().any(|word| word.contains("match_all"));
                deletes
                    && (is_store && !path.contains("/_doc/") && !path.contains("scroll")
                        || path.ends_with("/_all"))
                    || is_matched_whole
            };
            (network::urls(command).iter().any(is_whole), DROP)
        }
        _ => return None,
    };
    applies.then_some(effect)
}

/// A framework's task, under whichever runner.
fn by_task(command: &Command) -> Option<Effect> {
    const RUNNERS: &str = "rails rake php artisan console mix sequelize sequelize-cli typeorm mikro-orm npm pnpm yarn bun make just task node \
        mvn mvnw gradle gradlew flask heroku wp drush composer";
    const TASKS: &str = "db:drop db:drop:all db:reset db:purge db:schema:load db:truncate_all db:migrate:reset db:seed:replant db:wipe \
        migrate:fresh migrate:reset migrate:refresh migration:fresh ecto.drop ecto.reset db:migrate:undo:all schema:drop schema:fresh \
        doctrine:database:drop doctrine:schema:drop doctrine:fixtures:load flyway:clean flywayClean liquibase:dropAll pg:reset \
        db-reset reset-db db-drop drop-db sql-drop sql:drop";
    let is_django = command.program == "django-admin"
        || command.program == "manage.py"
        || command.operands().next().is_some_and(|script| script.ends_with("manage.py"));
    let wipes = is_django
        && (command.has("flush reset_db reset_schema") || command.has("migrate") && command.has("zero"))
        || is_among(&command.program, RUNNERS)
            && (command.has(TASKS)
                || command.has("db") && command.has("reset drop")
                || command.has("downgrade") && command.has("base"));
    let runs_code = is_django && command.has("shell")
        || is_among(&command.program, "rails php artisan") && command.has("runner r tinker console");
    let code_wipes =
        runs_code && command.arguments.iter().chain([&command.input]).any(|code| wipes_other_store(code));
    let is_for_tests =
        command.arguments.iter().any(|word| word.ends_with("=test") || word.ends_with("=testing"));
    ((wipes || code_wipes) && !is_for_tests).then_some(RESET)
}
