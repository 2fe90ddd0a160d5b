-- Ids and names are bytea, since text cannot hold every string that a server may choose.

create table callgate_numbers (name text primary key, value bigint not null);
insert into callgate_numbers values ('sequence', 0), ('purged', 0), ('last event', 0), ('event bytes', 0);

-- A deleted record stays for a while with no json, so that replicas learn of it.
create table callgate_records (
    kind text,
    id bytea,
    json bytea,
    sequence bigint not null,
    primary key (kind, id)
);
create index on callgate_records (sequence);

-- A random mark for each commit, by which a replica tells that the database has lost one.
create table callgate_commits (sequence bigint primary key, mark bigint not null);

create table callgate_blobs (id bytea primary key, bytes bytea not null);

create table callgate_audit (id bigint primary key, json bytea not null);

create table callgate_amounts (
    counter bytea,
    expires_at bigint,
    total bigint not null,
    primary key (counter, expires_at)
);

create table callgate_events (
    sequence bigint primary key,
    time bigint not null,
    verdict smallint not null,
    outcome smallint not null,
    differs boolean not null,
    failed boolean not null,
    tool bytea not null,
    principal bytea not null,
    duration_ms integer not null,
    sealed bytea not null,
    replica text not null,
    own_sequence bigint not null
);
-- Sealed bytes do not compress.
alter table callgate_events alter sealed set storage external;
create index on callgate_events (replica, own_sequence) where outcome = 0;
create index on callgate_events (tool, sequence);
create index on callgate_events (principal, sequence);
create index on callgate_events using brin (time);

-- The tools and principals that events name, for globs to be matched against.
create table callgate_names (name bytea primary key, seen_at bigint not null);

create table callgate_journals (replica text primary key, last_event bigint not null);

create table callgate_replicas (id text primary key, about text not null, seen_at timestamptz not null);
