//! Skills: any installed capability, what a scan finds in it, and the mode that follows.

mod content;
mod id;
mod manifest;
mod record;
mod risk;
pub mod scan;
#[cfg(test)]
mod tests;

pub use content::{Content, Part, PartKind};
pub use id::{BadSkillName, NAME_BYTES, SkillId, check_skill_name};
pub use manifest::{FileAccess, Kind, Manifest, Origin, Scopes};
pub use record::{Skill, SkillError, Waiver};
pub use risk::{Assessment, Band, Factor, Mode, ScanVerdict};
