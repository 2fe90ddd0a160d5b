//! Puts each command of a script through every check, and follows data from one command to the next.

use crate::finding::{Findings, Kind};
use crate::surroundings::Surroundings;
use crate::tampering::Protected;
use crate::{
    agent_settings, credentials, databases, destructive, downloads, exfiltration, exposure, files, footholds,
    git, source_code,
};
use callgate_shell::{Command, Gap, Language, UNKNOWN};
use std::collections::BTreeMap;

/// Follows an origin that is not the whole of it.
pub const AND_MORE: &str = " and ⁇";

/// What a command's output, or a file, has in it.
#[derive(Clone, Default)]
pub struct Content {
    /// Where it was downloaded from.
    pub download: Option<String>,
    /// The program that decoded it.
    pub decoder: Option<String>,
    /// What must not leave the machine: a finding's name, and words for it.
    pub private: Vec<(&'static str, String)>,
}

/// The script so far.
pub struct Flow<'a> {
    pub commands: &'a [Command],
    outputs: Vec<Content>,
    files: BTreeMap<String, Content>,
}

impl Content {
    pub fn add(&mut self, other: &Self) {
        match (&mut self.download, &other.download) {
            (None, origin) => self.download.clone_from(origin),
            (Some(own), Some(origin)) if own != origin && !own.contains(UNKNOWN) => own.push_str(AND_MORE),
            (Some(_), _) => {}
        }
        self.decoder = self.decoder.take().or_else(|| other.decoder.clone());
        for private in &other.private {
            if !self.private.contains(private) && self.private.len() < 16 {
                self.private.push(private.clone());
            }
        }
    }

    fn is_plain(&self) -> bool {
        self.download.is_none() && self.decoder.is_none() && self.private.is_empty()
    }
}

impl Flow<'_> {
    pub fn output_of(&self, commands: &[usize]) -> Content {
        let mut content = Content::default();
        commands.iter().filter_map(|index| self.outputs.get(*index)).for_each(|output| content.add(output));
        content
    }

    /// What earlier commands put in a file, or in a folder above it.
    pub fn file(&self, path: &str) -> Content {
        let folders = path.match_indices('/').map(|(at, _)| &path[..at]);
        let own_folder = (!path.starts_with(['/', '~', '$'])).then_some(".");
        let mut content = Content::default();
        folders
            .chain([path])
            .chain(own_folder)
            .filter_map(|place| self.files.get(place))
            .for_each(|known| content.add(known));
        content
    }

    /// The same, for that very file.
    pub fn exact_file(&self, path: &str) -> Content {
        self.files.get(path).cloned().unwrap_or_default()
    }
}

pub fn check(text: &str, folder: &str, protected: &Protected, findings: &mut Findings) {
    let script = callgate_shell::read(text, folder);
    let mut flow = Flow { commands: &script.commands, outputs: Vec::new(), files: BTreeMap::new() };
    let mut is_piped = vec![false; script.commands.len()];
    let consumers = script.commands.iter().filter(|command| command.has("--password-stdin --with-token"));
    consumers.flat_map(|command| &command.piped_from).for_each(|source| is_piped[*source] = true);

    let first_of_script = findings.count();
    let mut sourced = None;
    let mut surroundings = Surroundings::default();
    for (command, is_consumed) in script.commands.iter().zip(is_piped) {
        let first_of_command = findings.count();
        let mut read = files::read_by(command);
        let sources = command.substituted.iter().filter_map(|source| script.commands.get(*source));
        if read.iter().any(|path| path.contains(UNKNOWN)) {
            read.extend(sources.clone().filter(|source| source.program == "find").flat_map(files::found_by));
        }
        for listing in sources.filter(|_| command.program == "rm") {
            destructive::check_removal_of(listing, findings);
            git::check_removal_of(listing, findings);
        }
        let changed = files::changed_by(command);
        protected.check(command, &read, &changed, findings);
        agent_settings::check_command(command, &changed, protected, findings);
        credentials::check(command, &read, is_consumed, findings);
        credentials::check_environment(command, &mut sourced, findings);
        destructive::check(command, findings);
        git::check(command, findings);
        databases::check(command, findings);
        footholds::check(command, &changed, &flow, findings);
        exposure::check(command, findings);
        downloads::check(command, &flow, findings);
        exfiltration::check(command, &read, &flow, findings);
        if let Some(code) = command.code.as_ref().filter(|code| code.language == Language::Other) {
            source_code::check(&code.text, protected, findings);
        }
        findings.qualify(first_of_command, || surroundings.describe());
        surroundings.take_in(command);

        let mut output = flow.output_of(&command.piped_from);
        output.add(&flow.output_of(&command.substituted));
        read.iter().for_each(|path| output.add(&flow.exact_file(path)));
        exfiltration::add_private(command, &read, &mut output);
        let downloaded = downloads::add_origin(command, &mut output);
        if !output.is_plain() {
            for path in changed.into_iter().chain(downloaded).chain(exfiltration::archives_made_by(command)) {
                flow.files.entry(path).or_default().add(&output);
            }
        }
        flow.outputs.push(output);
    }
    findings.bind_open_ones(first_of_script, text);
    protected.check_script(text, &script.commands, findings);
    if text.contains(['(', '|']) {
        source_code::check_powershell(text, findings);
    }
    if let Some(gap) = script.gap {
        note_gap(gap, text, findings);
    }
}

/// Nothing in such a script can be named, so a grant is bound to its text.
fn note_gap(gap: Gap, text: &str, findings: &mut Findings) {
    let effect = match gap {
        Gap::Syntax => ("syntax", "is not valid Bash, and was read piece by piece"),
        Gap::ComputedProgram => ("computed_program", "runs a program whose name is worked out as it runs"),
        Gap::Limit => ("too_large", "nests too deeply, or expands to too much, to be checked"),
    };
    findings.command_does(Kind::UnreadableCommands, effect, &fingerprint(text));
    findings.at_most_audit_last(gap == Gap::Syntax);
}

/// Tells one text from another without quoting it.
pub fn fingerprint(text: &str) -> String {
    use std::hash::{Hash, Hasher};
    let mut hasher = std::hash::DefaultHasher::new();
    text.hash(&mut hasher);
    format!("text {:016x}", hasher.finish())
}
