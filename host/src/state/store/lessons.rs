//! Each person's ledger is stored as a log of what it was taught, in one order for all replicas.

use super::StoreResult;
use callgate_core::Millis;

#[derive(Default)]
pub struct StoredLessons {
    /// Each with its position, in order.
    pub list: Vec<(u64, Vec<u8>)>,
    /// Some that were stored are gone before their time.
    pub has_lost_some: bool,
    /// The log's latest position, if it keeps that apart from its lessons.
    pub head: Option<u64>,
}

#[async_trait::async_trait]
pub trait LessonLog: Send + Sync {
    /// Gives the lesson's position, which follows `after` unless another replica came between.
    /// Once it returns, every replica can read the lesson, and it survives the process.
    async fn append(&self, ledger: &str, after: u64, time: Millis, bytes: &[u8]) -> StoreResult<u64>;
    async fn read(&self, ledger: &str, after: u64) -> StoreResult<StoredLessons>;
    /// Puts one entry in place of all up to this position.
    async fn replace(&self, ledger: &str, through: u64, time: Millis, bytes: &[u8]) -> StoreResult<()>;
    /// Drops at least the logs that were last written before this time.
    async fn forget(&self, oldest: Millis) -> StoreResult<()>;
}
