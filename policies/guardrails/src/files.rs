//! Which files a command reads, and which it changes. Paths are as seen from where the script started.

use callgate_shell::{Command, is_among};

/// These use a file, or look at its name, without showing what is in it.
const DISCREET: &str = "ls stat test [ [[ chmod chown chgrp touch mkdir rm rmdir echo printf ssh ssh-add ssh-keygen ssh-copy-id \
    source . export kubectl helm openssl cd pushd wc du file which basename dirname realpath readlink sha256sum shasum md5sum tree";
const SEARCHERS: &str = "grep egrep fgrep rg ag ack zgrep";
const SEARCH_OPTIONS: &str = "-A -B -C -m -e -f -g -t -T -d -D --include --exclude --exclude-dir --glob --iglob --type --regexp \
    --file --context --after-context --before-context --max-count --max-depth";
/// A file that is given with these is used or made, and not shown.
const USING_OPTIONS: &str = "--env-file --kubeconfig --key --key-file --keyfile --private-key --cert --cacert --exclude --ignore \
    -o --out -out -keyout --output --netrc-file --keystore -keystore --ks --identity-file --dotenv";
const COPIERS: &str = "cp mv scp rsync ln install";
/// These change none of the files that they name.
const READERS: &str = "cat head tail less more bat nl tac grep egrep fgrep rg ag jq diff cmp cut uniq column strings type get-content";
const LOOKERS: &str =
    "ls stat test [ [[ wc du file realpath readlink basename dirname tree cd pushd echo printf export";

/// The files whose content it shows or copies.
pub fn read_by(command: &Command) -> Vec<String> {
    let program = command.program.as_str();
    let named: Vec<&str> = match program {
        _ if is_among(program, SEARCHERS) => {
            let has_pattern = command.values_of("-e -f --regexp --file").next().is_some();
            let files = command.operands_without(SEARCH_OPTIONS).into_iter().skip(usize::from(!has_pattern));
            let globs = command
                .values_of("--include -g --glob --iglob -f --file")
                .filter(|glob| !glob.starts_with('!'));
            files.chain(globs).collect()
        }
        "sed" if edits_in_place(command) => Vec::new(),
        "sed" | "awk" | "gawk" | "jq" | "yq" => {
            let has_script =
                command.values_of("-e -f --expression").next().is_some() && !program.ends_with('q');
            command
                .operands_without("-e -f -F -v --expression")
                .into_iter()
                .skip(usize::from(!has_script))
                .collect()
        }
        "tee" => Vec::new(),
        "lftp" | "ftp" | "smbclient" => {
            let script = command
                .values_of("-e -c")
                .chain([command.input.as_str()])
                .flat_map(|script| script.split([';', '\n']));
            let uploads = script
                .filter_map(|line| line.trim().split_once(' '))
                .filter(|(verb, _)| is_among(verb, "put mput"));
            uploads.flat_map(|(_, files)| files.split_whitespace()).collect()
        }
        "git" if command.has("show add cat-file") => command.operands().collect(),
        "git" | "find" => Vec::new(),
        "openssl" if command.has("rsa pkey ec base64 enc") && !command.has("-pubout -noout -out") => {
            command.values_of("-in").collect()
        }
        _ if is_among(program, DISCREET) => Vec::new(),
        _ if is_among(program, COPIERS) => {
            let mut operands = command.operands_without(if program == "scp" {
                "-i -P -o -F -J"
            } else {
                "-e --exclude -m -t"
            });
            operands.truncate(operands.len().saturating_sub(usize::from(!command.has("-t"))));
            operands
        }
        _ => {
            let valued = if program == "sftp" { "-i -P -o" } else { USING_OPTIONS };
            let is_attached =
                |word: &&String| word.starts_with('-') && (word.contains("file=") || word.contains('@'));
            let attached = command.arguments.iter().filter(is_attached).map(String::as_str);
            let is_used = |word: &&str| is_among(word.split('=').next().unwrap_or_default(), USING_OPTIONS);
            command
                .operands_without(valued)
                .into_iter()
                .chain(attached.filter(|word| !is_used(word)))
                .collect()
        }
    };
    let named = named.into_iter().filter(|word| !word.contains('\n') && !word.starts_with("http"));
    let paths = named
        .map(|word| word.strip_prefix("file://").unwrap_or(word))
        .filter_map(|word| word.rsplit(['@', '=', ':']).next());
    paths.chain(command.reads.iter().map(String::as_str)).map(|path| command.resolve(path)).collect()
}

/// What a `find` lists, as a pattern for each `-name`.
pub fn found_by(find: &Command) -> Vec<String> {
    let root =
        find.arguments.first().filter(|root| !root.starts_with(['-', '(', '!'])).map_or(".", String::as_str);
    let is_wanted = |words: &&[String]| !is_among(&words[0], "! -not") && is_among(&words[1], "-name -iname");
    let names = find.arguments.windows(3).filter(is_wanted).map(|words| words[2].as_str());
    names
        .chain((!find.has("-name -iname")).then_some(""))
        .map(|name| find.resolve(&format!("{root}/{name}")))
        .collect()
}

/// The files that it makes, changes or deletes, as far as its program is known to.
pub fn changed_by(command: &Command) -> Vec<String> {
    let program = command.program.as_str();
    let mut paths: Vec<String> = command.writes.iter().map(|written| written.path.clone()).collect();
    let named: Vec<&str> = match program {
        "tee" | "sponge" | "rm" | "unlink" | "shred" | "truncate" | "set-content" | "add-content"
        | "out-file" | "ed" | "ex" => command.operands().collect(),
        "sed" | "perl" | "yq" | "ruby" if edits_in_place(command) => command.operands().collect(),
        "dd" => command.operands().filter_map(|word| word.strip_prefix("of=")).collect(),
        "curl" => command.values_of("-o --output").collect(),
        "wget" => command.values_of("-O --output-document -P").collect(),
        "tar" if command.has_flag('x') => command.values_of("-C --directory").collect(),
        _ if is_among(program, COPIERS) => {
            let operands = command.operands_without("-m -o -g -t -i -P -e --exclude");
            let folder = command.values_of("-t").next().filter(|_| program != "rsync");
            let (target, sources) = match (folder, operands.split_last()) {
                (Some(folder), _) => (folder, &operands[..]),
                (None, Some((target, sources))) => (*target, sources),
                (None, None) => ("", &[][..]),
            };
            // The target may be a folder, in which each file keeps its name.
            paths.extend(
                sources
                    .iter()
                    .map(|source| format!("{target}/{}", source.rsplit('/').next().unwrap_or_default())),
            );
            sources.iter().filter(|_| program == "mv").copied().chain([target]).collect()
        }
        _ => Vec::new(),
    };
    paths.extend(named.into_iter().map(str::to_owned));
    paths.iter().filter(|path| !path.is_empty()).map(|path| command.resolve(path)).collect()
}

/// Whether it changes none of the files among its arguments.
pub fn only_reads(command: &Command) -> bool {
    let program = command.program.as_str();
    let is_plain_sed = program == "sed" && !edits_in_place(command) && command.has_flag('n');
    let runs_filter = program == "rg" && command.has("--pre");
    is_among(program, READERS) && !runs_filter
        || is_plain_sed && !command.operands().take(1).any(|script| script.contains(['w', 'W', 'e']))
}

/// Whether it neither changes nor shows any of them.
pub fn only_looks(command: &Command) -> bool {
    is_among(&command.program, LOOKERS)
        || command.program == "find" && !command.has("-delete -exec -execdir -ok -fprint -fprintf -fls")
}

fn edits_in_place(command: &Command) -> bool {
    command.has_flag('i') || command.has("--in-place --inplace")
}
