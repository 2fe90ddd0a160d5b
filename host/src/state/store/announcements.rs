//! What people should be told. It is stored with the change that it tells of, and sent from the store.

use super::Transaction;
use crate::base::config::Topic;
use crate::base::seal::{mask_secrets, random_id};
use callgate_core::Millis;
use callgate_core::text::{cut, visible_line};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Past this the oldest is dropped, so that a dead receiver cannot fill the store.
const MOST_WAITING: usize = 2000;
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

impl Transaction {
    pub fn announce(&mut self, topic: Topic, subject: &str, text: &str, data: serde_json::Value) {
        let oldest = self.announcements.iter().min_by_key(|(_, announcement)| announcement.time);
        if let Some(oldest) =
            oldest.filter(|_| self.announcements.len() >= MOST_WAITING).map(|(id, _)| id.clone())
        {
            self.delete::<Announcement>(&oldest);
        }
        let text = visible_line(&cut(&mask_secrets(text), TEXT_BYTES)).into_owned();
        let (time, subject, deliveries) = (self.now, subject.to_owned(), BTreeMap::new());
        self.put(&random_id("msg"), Announcement { topic, time, subject, text, data, deliveries });
    }
}
