-- Raising a ledger's head locks its row, so its lessons commit in the order of their positions.
create table callgate_ledgers (id text primary key, head bigint not null);

create table callgate_lessons (
    ledger text,
    position bigint,
    time bigint not null,
    bytes bytea not null,
    primary key (ledger, position)
);
-- Hashes do not compress.
alter table callgate_lessons alter bytes set storage external;
create index on callgate_lessons (time);
