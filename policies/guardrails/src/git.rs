//! Version control commands that throw away local work, or rewrite what others share.

use crate::finding::{Effect, Findings, Kind, outline};
use crate::tool::Tool;
use callgate_shell::{Command, UNKNOWN, is_among};

pub const TOOL_WORDS: &str = "reset clean";
const RESET: Effect = ("reset", "discards uncommitted changes");
const CLEAN: Effect = ("clean", "deletes files that are not tracked");

/// A Git command without Git's own options, as if its subcommand were the program.
pub fn subcommand(command: &Command) -> Option<Command> {
    if command.program != "git" {
        return None;
    }
    let (mut words, mut folder) = (command.arguments.iter(), command.folder.clone());
    loop {
        match words.next()?.as_str() {
            "-C" => folder = callgate_shell::resolve(&folder, words.next()?),
            "-c" | "--git-dir" | "--work-tree" | "--namespace" | "--config-env" => _ = words.next(),
            option if option.starts_with('-') => {}
            name => {
                return Some(Command {
                    program: name.to_owned(),
                    arguments: words.map(String::as_str).map(spelt_out).collect(),
                    folder,
                    ..Command::default()
                });
            }
        }
    }
}

/// Git takes any start of a long option that fits no other.
fn spelt_out(word: &str) -> String {
    let options = ["--hard", "--force", "--mirror", "--delete", "--force-with-lease"];
    options.into_iter().find(|option| word.len() > 3 && option.starts_with(word)).unwrap_or(word).to_owned()
}

pub fn check(command: &Command, findings: &mut Findings) {
    let Some(git) = subcommand(command) else {
        return findings.note(Kind::UncommittedWork, in_other_systems(command), command);
    };
    let rewrites = (git.program == "push" && rewrites_shared_history(&git))
        .then_some(("history", "rewrites shared history"));
    findings.note(Kind::DestructiveCommands, rewrites, command);
    // Writing each file's committed text over it is a checkout by another name.
    let is_written_back = |path: &str| {
        path.contains(['$', UNKNOWN]) && command.writes.iter().any(|written| written.path == path)
    };
    let writes_back = git.program == "show"
        && git.operands().filter_map(|word| word.split_once(':')).any(|(_, path)| is_written_back(path));
    if let Some(effect) =
        discards(&git).or(writes_back.then_some(("checkout", "discards uncommitted changes")))
    {
        let target = match git.folder.as_str() {
            // Whichever commit it names, a reset discards the same uncommitted work.
            _ if git.program != "reset" || command.has("--git-dir --work-tree") => outline(command),
            "" => format!("git {}", git.program),
            folder => format!("git {}, in {folder}", git.program),
        };
        findings.command_does(Kind::UncommittedWork, effect, &target);
    }
}

/// For a command whose output names what `rm` deletes.
pub fn check_removal_of(listing: &Command, findings: &mut Findings) {
    let lists_untracked =
        subcommand(listing).is_some_and(|git| git.program == "ls-files" && git.has("--others -o"));
    findings.note(Kind::UncommittedWork, lists_untracked.then_some(CLEAN), listing);
}

pub fn check_tool(tool: &Tool, findings: &mut Findings) {
    if !tool.name.starts_with("git") || !tool.has_word(TOOL_WORDS) {
        return;
    }
    let arguments = tool.call.arguments();
    let is_set = |pointer: &str| arguments.raw(pointer).is_some_and(|value| value.contains("true"));
    let resets = tool.has_word("reset")
        && (is_set("/hard") || arguments.string("/mode").is_some_and(|mode| mode.contains("hard")));
    let effect = resets.then_some(RESET).or(tool.has_word("clean").then_some(CLEAN));
    if let Some((name, effect)) = effect {
        findings.add(Kind::UncommittedWork, name, &format!("the call {effect}"), "");
    }
}

fn rewrites_shared_history(push: &Command) -> bool {
    let is_shared = |word: &&str| {
        let branch = word.rsplit([':', '+']).next().unwrap_or(word).trim_start_matches("refs/heads/");
        is_among(branch, "main master production trunk develop")
            || branch.starts_with("release")
            || branch.contains('*')
    };
    let operands = push.operands_without("-o --push-option --repo");
    let references = operands.get(1..).unwrap_or_default();
    let is_forced =
        push.has("--force") || push.has_flag('f') || references.iter().any(|word| word.starts_with('+'));
    let deletes =
        push.has("--delete") || push.has_flag('d') || references.iter().any(|word| word.starts_with(':'));
    let is_unnamed =
        references.iter().all(|word| word.trim_start_matches('+') == "HEAD" || word.contains(['$', UNKNOWN]));
    let rewrites = is_forced || deletes || push.has("--force-with-lease");
    rewrites && references.iter().any(is_shared)
        || (is_forced || deletes) && is_unnamed
        || push.has("--mirror --prune")
}

fn discards(git: &Command) -> Option<Effect> {
    let is_forced = git.has("--force") || git.has_flag('f');
    let is_dry_run = git.has("--dry-run") || git.has_flag('n');
    let paths: Vec<&str> = git.operands_without("-b -B -s --source");
    // One named file is routine. A folder, a pattern or a computed list is not.
    let is_many = |path: &&str| {
        let is_file = path
            .rsplit('/')
            .next()
            .is_some_and(|name| name.trim_matches('.').contains('.') || name.ends_with("file"));
        let is_after_separator =
            git.arguments.iter().skip_while(|word| *word != "--").any(|word| word == path);
        let is_surely_path = is_after_separator || git.program == "restore";
        is_among(path, ". ./ .. :/ *")
            || path.ends_with('/')
            || is_surely_path && (!is_file || path.contains(['*', UNKNOWN]))
    };
    let is_only_unstaged = git.program == "restore"
        && (git.has("--staged") || git.has_flag('S'))
        && !git.has("--worktree")
        && !git.has_flag('W');
    let (applies, effect) = match git.program.as_str() {
        "reset" => (git.has("--hard"), RESET),
        "checkout" | "restore" if is_only_unstaged || git.has("--patch -p") => return None,
        "checkout" | "restore" => {
            (is_forced || paths.iter().any(is_many), ("checkout", "discards uncommitted changes"))
        }
        "switch" => (is_forced || git.has("--discard-changes"), ("checkout", "discards uncommitted changes")),
        "checkout-index" => (is_forced, ("checkout", "discards uncommitted changes")),
        "read-tree" => (git.has("--reset") && git.has_flag('u'), RESET),
        "clean" => (is_forced && !is_dry_run, CLEAN),
        "rm" => (is_forced && !git.has("--cached") && paths.iter().any(is_many), CLEAN),
        "stash" => (
            paths.first().is_some_and(|action| is_among(action, "clear drop")),
            ("stash", "drops stashed work"),
        ),
        "branch" => (
            git.has_flag('D') || is_forced && (git.has("--delete") || git.has_flag('d')),
            ("branch", "deletes a branch that may not be merged"),
        ),
        "update-ref" => (git.has_flag('d'), ("branch", "deletes a branch that may not be merged")),
        "worktree" => {
            (git.has("remove") && is_forced, ("worktree", "deletes a working tree with its changes"))
        }
        "submodule" => (git.has("deinit update") && is_forced, ("checkout", "discards uncommitted changes")),
        "reflog" => (git.has("expire delete"), ("reflog", "discards what Git could restore")),
        "gc" | "prune" => (
            git.program == "prune" && !is_dry_run
                || git.values_of("--prune").any(|age| is_among(age, "now all")),
            ("reflog", "discards what Git could restore"),
        ),
        "filter-branch" | "filter-repo" => (true, ("rewrite", "rewrites every commit")),
        _ => return None,
    };
    applies.then_some(effect)
}

fn in_other_systems(command: &Command) -> Option<Effect> {
    let has = |words: &str| command.has(words);
    let applies = match command.program.as_str() {
        "hg" | "sl" => {
            has("revert") && has("--all -a")
                || has("update up goto") && has("--clean -C")
                || has("purge strip")
        }
        "svn" => has("revert") && has("-R --recursive --depth") || has("--remove-unversioned"),
        "jj" => has("abandon") || has("restore") && command.operands().count() == 1,
        "p4" => has("revert clean") && !has("-n"),
        "gh" => has("sync") && has("--force"),
        _ => false,
    };
    applies.then_some(RESET)
}
