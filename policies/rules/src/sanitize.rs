//! The redactions of a `sanitize` rule.

use crate::patterns::Pattern;
use crate::settings::SanitizeSettings;
use callgate_presets::{Finder, PRESETS};
use callgate_sdk::{Json, Redaction, SettingsError, Setup, Text, TextTest};
use std::ops::Range;

pub struct Sanitizer {
    presets: Finder,
    custom: Vec<Pattern>,
    /// It redacts nothing unless one of these is found. None if the host could not tell.
    pub signs: Option<Vec<TextTest>>,
}

impl Sanitizer {
    pub fn new(settings: &SanitizeSettings, setup: &mut Setup) -> Result<Self, SettingsError> {
        if settings.presets.is_empty() && settings.custom.is_empty() {
            return Err(SettingsError::at("/sanitize", "name `presets` or `custom` patterns"));
        }
        let mut presets = Vec::new();
        for (index, name) in settings.presets.iter().enumerate() {
            presets.push(callgate_presets::preset(name).ok_or_else(|| {
                let known: Vec<_> = PRESETS.iter().map(|preset| preset.name).collect();
                let message = format!("no preset `{name}`; there are {}", known.join(", "));
                SettingsError::at(format!("/sanitize/presets/{index}"), message)
            })?);
            setup.label(name);
        }
        let mut custom = Vec::new();
        for (index, source) in settings.custom.iter().enumerate() {
            let fault = |cause| SettingsError::at(format!("/sanitize/custom/{index}"), cause);
            custom.push(Pattern::new(source).map_err(fault)?);
            setup.label("custom");
        }
        let of_presets = presets.iter().map(|preset| preset.sign()).map(|sign| (sign.regex, sign.within));
        let signs = of_presets.chain(settings.custom.iter().map(|regex| (regex.clone(), None)));
        let signs = signs.map(|(regex, within)| TextTest { regex, within }).collect();
        let is_linear = custom.iter().all(|pattern| matches!(pattern, Pattern::Linear(_)));
        Ok(Self { presets: Finder::new(presets), custom, signs: is_linear.then_some(signs) })
    }

    /// Fails if a pattern gave up, since the text may then hold what it looks for.
    pub fn redact(
        &self,
        json: &Json,
        is_text: fn(&Text) -> bool,
        redactions: &mut Vec<Redaction>,
    ) -> Result<(), &'static str> {
        let walk = json.walk();
        if self.custom.is_empty() && self.presets.first_sign(walk.buffer()).is_none() {
            return Ok(());
        }
        for piece in walk.iter().filter(is_text) {
            let found = self.presets.find(piece.text, piece.key());
            redactions.extend(found.into_iter().map(|found| piece.redact(found.range, found.preset)));
            for pattern in &self.custom {
                let ranges = find_all(pattern, piece.text).ok_or("a sanitize pattern ran out of steps")?;
                let ranges = ranges.into_iter().filter(|range| !range.is_empty());
                redactions.extend(ranges.map(|range| piece.redact(range, "custom")));
            }
        }
        Ok(())
    }
}

fn find_all(pattern: &Pattern, text: &str) -> Option<Vec<Range<usize>>> {
    match pattern {
        Pattern::Linear(regex) => Some(regex.find_iter(text).map(|hit| hit.range()).collect()),
        Pattern::Backtracking(regex) => {
            regex.find_iter(text).map(|hit| hit.ok().map(|hit| hit.range())).collect()
        }
    }
}
