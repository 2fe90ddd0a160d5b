//! What people should be told. It is stored with the change that it tells of, and sent from the store.

use crate::base::config::Topic;
use crate::base::seal::mask_secrets;
use callgate_core::Millis;
use callgate_core::text::{cut, visible_line};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Past this the oldest is dropped, so that a dead receiver cannot fill the store.
pub(super) const MOST_WAITING: usize = 2000;
const TEXT_BYTES: usize = 1000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Announcement {
    pub topic: Topic,
    pub time: Millis,
    /// The id of the hold, server or skill.
    pub subject: String,
    /// One masked line.
    pub text: String,
    pub data: serde_json::Value,
    /// By receiver.
    pub deliveries: BTreeMap<String, Delivery>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Delivery {
    pub attempts: u32,
    /// Also keeps other replicas off an attempt that is under way.
    pub due_at: Millis,
    pub is_over: bool,
}

impl Announcement {
    pub(super) fn new(
        topic: Topic,
        time: Millis,
        subject: &str,
        text: &str,
        data: serde_json::Value,
    ) -> Self {
        let text = visible_line(&cut(&mask_secrets(text), TEXT_BYTES)).into_owned();
        Self { topic, time, subject: subject.to_owned(), text, data, deliveries: BTreeMap::new() }
    }
}
