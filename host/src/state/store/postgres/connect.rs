//! Reaching PostgreSQL: the URL, TLS, the schema's version, and listening for commits.

use crate::base::tls::Roots;
use crate::state::store::{StoreError, StoreResult};
use deadpool_postgres::{Manager, Pool};
use futures_util::future::poll_fn;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::Notify;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::{AsyncMessage, Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

const MIGRATIONS: [&str; 2] = [include_str!("1.sql"), include_str!("2.sql")];
/// How long the connection of a replica that has just died may take to close.
const HANDOVER: Duration = Duration::from_secs(5);
const RECONNECT_PAUSE: Duration = Duration::from_millis(500);
/// A replica that freezes in a transaction must not hold its locks for long.
const OPTIONS: &str = "-c idle_in_transaction_session_timeout=15s -c client_min_messages=warning \
    -c tcp_keepalives_idle=5 -c tcp_keepalives_interval=2 -c tcp_keepalives_count=3";

#[derive(Clone)]
pub struct Server {
    config: Config,
    tls: MakeRustlsConnect,
}

impl Server {
    /// TLS is always verified, and off only on this machine or where the URL says so.
    pub fn new(url: &str, roots: &Roots) -> StoreResult<Self> {
        let url = url
            .replace("sslmode=verify-full", "sslmode=require")
            .replace("sslmode=verify-ca", "sslmode=require");
        let mut config: Config = url.parse().map_err(|error| {
            StoreError::Unavailable(format!("`store` is not a postgres:// URL: {}", super::cause(&error)))
        })?;
        let is_local = |host: &Host| match host {
            Host::Tcp(name) => {
                name == "localhost" || name.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
            }
            Host::Unix(_) => true,
        };
        if config.get_ssl_mode() == SslMode::Prefer {
            let stays_here = config.get_hosts().iter().all(is_local) && config.get_hostaddrs().is_empty();
            config.ssl_mode(if stays_here { SslMode::Disable } else { SslMode::Require });
        }
        let options = format!("{OPTIONS} {}", config.get_options().unwrap_or_default());
        config.options(options).application_name("callgate").connect_timeout(super::PATIENCE);
        config.keepalives_idle(Duration::from_secs(10));
        Ok(Self { config, tls: MakeRustlsConnect::new(roots.client()) })
    }

    pub fn pool(&self, size: usize) -> StoreResult<Pool> {
        let pool = Pool::builder(Manager::new(self.config.clone(), self.tls.clone())).max_size(size).build();
        pool.map_err(|error| StoreError::Unavailable(error.to_string()))
    }

    /// Rings `news` after each commit. The same connection holds the replica's id, since two journals
    /// under one id would each take the other's events for its own.
    pub async fn listen(self, replica: String, news: Arc<Notify>) -> StoreResult<AbortOnDropHandle<()>> {
        let started = Instant::now();
        let mut listener = loop {
            match self.listener(&replica, &news).await? {
                (listener, true) => break listener,
                _ if started.elapsed() < HANDOVER => tokio::time::sleep(RECONNECT_PAUSE).await,
                _ => {
                    let cause = format!(
                        "a running replica has the id {replica}; if its data folder was copied, start from an empty one"
                    );
                    return Err(StoreError::Unavailable(cause));
                }
            }
        };
        Ok(AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                let _ = (&mut listener.1).await;
                listener = loop {
                    tokio::time::sleep(RECONNECT_PAUSE).await;
                    if let Ok((listener, _)) = self.listener(&replica, &news).await {
                        break listener;
                    }
                };
            }
        })))
    }

    /// A listening connection and the task that ends with it, and whether it holds the id.
    async fn listener(
        &self,
        replica: &str,
        news: &Arc<Notify>,
    ) -> StoreResult<((Client, AbortOnDropHandle<()>), bool)> {
        let ((client, mut connection), news) =
            (self.config.connect(self.tls.clone()).await?, Arc::clone(news));
        let hearing = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await {
                if let AsyncMessage::Notification(_) = message {
                    news.notify_one();
                }
            }
        }));
        client.batch_execute("listen callgate").await?;
        let held =
            client.query_one("select pg_try_advisory_lock(hashtext($1), 1)", &[&replica]).await?.get(0);
        Ok(((client, hearing), held))
    }
}

/// Replicas that start together take turns, and all but the first find nothing to do.
pub async fn migrate(client: &mut deadpool_postgres::Client) -> StoreResult<()> {
    let transaction = client.transaction().await?;
    transaction
        .batch_execute(
            "select pg_advisory_xact_lock(hashtext('callgate schema'), 0);
             create table if not exists callgate_schema (version integer primary key)",
        )
        .await?;
    let applied: i32 =
        transaction.query_one("select coalesce(max(version), 0) from callgate_schema", &[]).await?.get(0);
    let due = MIGRATIONS.get(applied as usize..).ok_or(StoreError::Newer(applied as u32))?;
    for (version, migration) in (applied + 1..).zip(due) {
        transaction.batch_execute(migration).await?;
        transaction.execute("insert into callgate_schema values ($1)", &[&version]).await?;
    }
    Ok(transaction.commit().await?)
}
