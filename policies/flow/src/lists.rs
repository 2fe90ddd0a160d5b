//! The rule that goes by an operator's lists of tools: after a private read and an untrusted one, sending is held.

use crate::Settings;
use callgate_sdk::{Call, Condition, Scope, SettingsError, Setup};
use globset::{Glob, GlobSet, GlobSetBuilder};
use serde::Deserialize;
use std::time::Duration;

const DEFAULT_WINDOW_SECONDS: u32 = 8 * 3600;

#[derive(Deserialize, Default)]
#[serde(rename_all = "snake_case")]
pub enum Per {
    #[default]
    Principal,
    Session,
}

pub struct Lists {
    sources: [(&'static str, GlobSet); 2],
    outbound: GlobSet,
    window: Duration,
    scope: Scope,
}

impl Lists {
    /// None if the settings have no list.
    pub fn new(settings: &Settings, setup: &mut Setup) -> Result<Option<Self>, SettingsError> {
        let Settings { private, untrusted, outbound, .. } = settings;
        if [private, untrusted, outbound].iter().all(|list| list.is_none()) {
            return Ok(None);
        }
        let window = settings.window_seconds.map_or(DEFAULT_WINDOW_SECONDS, u32::from);
        Ok(Some(Self {
            sources: [
                ("private", tools("private", private.as_deref(), setup)?),
                ("untrusted", tools("untrusted", untrusted.as_deref(), setup)?),
            ],
            outbound: tools("outbound", outbound.as_deref(), setup)?,
            window: Duration::from_secs(window.into()),
            scope: match settings.per {
                Per::Principal => Scope::Principal,
                Per::Session => Scope::Session,
            },
        }))
    }

    pub fn is_outbound(&self, tool: &str) -> bool {
        self.outbound.is_match(tool)
    }

    /// Why the call is held, if it is.
    pub fn count_and_judge(&self, call: &Call) -> Option<&'static str> {
        let seen = |(source, _): &(&str, GlobSet)| call.count(self.scope, source) > 0;
        let may_leak = self.is_outbound(call.tool) && self.sources.iter().all(seen);
        for (source, _) in self.sources.iter().filter(|(_, tools)| tools.is_match(call.tool)) {
            call.add(self.scope, source, 1, None, self.window);
        }
        may_leak.then_some("this call sends data out after private data and untrusted content were both read")
    }
}

fn tools(field: &str, globs: Option<&[String]>, setup: &mut Setup) -> Result<GlobSet, SettingsError> {
    let globs = globs.filter(|globs| !globs.is_empty()).ok_or_else(|| {
        SettingsError::at(
            format!("/{field}"),
            format!("name at least one tool in `{field}`, or leave out all three lists"),
        )
    })?;
    let mut set = GlobSetBuilder::new();
    for (index, glob) in globs.iter().enumerate() {
        set.add(Glob::new(glob).map_err(|error| SettingsError::at(format!("/{field}/{index}"), error))?);
        setup.trigger([Condition::tool(glob)]);
        setup.cover(field, glob);
    }
    set.build().map_err(|error| SettingsError::at(format!("/{field}"), error))
}
