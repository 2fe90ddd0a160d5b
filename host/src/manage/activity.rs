//! What has happened: events, the audit trail, totals and anomalies.

pub mod events;
pub mod insights;
