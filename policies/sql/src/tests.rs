use crate::{WipeKind, read};

fn wipes(text: &str) -> Vec<(WipeKind, String)> {
    let mut all: Vec<_> = read(text).statements.iter().flat_map(|statement| statement.wipes()).collect();
    all.dedup();
    all.into_iter().map(|wipe| (wipe.kind, wipe.target)).collect()
}

#[test]
fn a_wipe_is_found_wherever_it_stands_and_however_a_dialect_hides_it() {
    for (kind, texts) in [
        (
            WipeKind::DropTable,
            &[
                "DrOp/**/TABLE IF EXISTS \"Orders\" CASCADE",
                "select 1 drop table [orders]",
                "select '\\'; drop table orders; --'",
                "select '\\''; drop table orders; --'",
                "/*!50000 drop table orders */",
                "select 1--1; drop table orders",
                "do $$ begin execute 'drop table orders'; end $$",
                "create or replace table orders as select 1",
            ][..],
        ),
        (
            WipeKind::DeleteAll,
            &[
                "DELETE FROM orders",
                "DELETE FROM orders WHERE 1=1 -- x",
                "delete from orders /* where id = 1 */",
                "delete from orders where id = 7 or 'a' = 'a' returning *",
                "delete from orders where (true) and 2 > 1",
                "delete from orders o where o.id = o.id",
                "delete from orders where name like '%'",
                "delete from orders using (select 1 from t where a = 2) s",
                "with gone as (delete from orders returning *) select * from gone where id = 1",
                "explain analyze delete from orders",
                "grant select, delete on t to u delete from orders",
            ],
        ),
        (WipeKind::UpdateAll, &["update orders set total = (select 1 from t where a = b)"]),
        (WipeKind::Truncate, &["truncate table only orders", "begin; truncate orders"]),
        (
            WipeKind::DropPart,
            &["alter table orders drop column total", "alter table orders add a int, drop total"],
        ),
        (WipeKind::DropDatabase, &["drop schema orders cascade"]),
    ] {
        for text in texts {
            assert_eq!(wipes(text), [(kind, "orders".to_owned())], "{text}");
        }
    }
}

#[test]
fn ordinary_statements_wipe_nothing() {
    for text in [
        "delete from orders where id = $1",
        "delete from orders where \"userId\" = 5 and 1 = 1",
        "delete from orders where \"userId\" is null",
        "delete from orders where 1 = 0",
        "delete from orders where day between 1 and 2",
        "delete from orders where exists (select 1 from t where t.id = orders.id)",
        "update orders set note = 'a; drop table b' where id = 1",
        "insert into t values (1) on conflict (id) do update set a = 1",
        "insert into t values (1) on duplicate key update a = 1",
        "create table t (a int references u on delete cascade on update set null)",
        "create trigger x after insert or delete or truncate on t execute function f()",
        "select truncate(1.5, 0) from t for update skip locked -- drop table t",
        "grant select, delete, truncate on t to u",
        "alter table t drop constraint c, alter a drop not null",
        "merge into t using s on t.id = s.id when matched then delete when not matched then insert values (1)",
        "drop index i",
        "explain delete from orders",
    ] {
        assert_eq!(wipes(text), [], "{text}");
    }
}

#[test]
fn a_statement_is_shown_on_one_line_without_its_comments() {
    let batch = read("SELECT a,\n\"B c\" /* x */ FROM t WHERE d='it''s'; ;");
    assert_eq!(batch.statements[0].to_string(), "select a , \"b%20c\" from t where d = 'it's'");
    assert!(!batch.is_unreadable && read("drop table t; select 'open").is_unreadable);
    assert_eq!(wipes("drop table t; select 'open").len(), 1);
}
