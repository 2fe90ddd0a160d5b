//! Programs that run another one, such as `sudo`, `xargs` and `ssh`.

use crate::simple::assignment_in;
use crate::variables::Word;
use crate::{UNKNOWN, is_among, quote};

#[derive(Default)]
pub struct Wrapped {
    /// The wrapper and its own arguments.
    pub own: Vec<Word>,
    pub inner: Vec<Inner>,
    pub environment: Vec<Word>,
    pub folder: Option<String>,
    /// It runs on another machine or in a container.
    pub is_remote: bool,
    /// A `cd` or an assignment in it lasts.
    pub is_in_this_shell: bool,
}

pub enum Inner {
    Command(Vec<Word>),
    Script(Word),
}

/// Which options take the next word as their value.
#[derive(Clone, Copy)]
enum Valued {
    These(&'static str),
    AllBut(&'static str),
}

const NONE: Valued = Valued::These("");
const CONTAINER_OPTIONS: Valued = Valued::AllBut(
    "-d -i -t -T -P -it -ti -dit -itd -di --rm --detach --interactive --tty --privileged --init --read-only --no-deps --no-TTY --build --service-ports",
);
const PACKAGE_OPTIONS: Valued = Valued::These(
    "-p --package --from --with --python --spec --project --directory --env-file --group --extra -w --workspace --filter -n --name --prefix",
);
const SSH_OPTIONS: Valued = Valued::These("-B -b -c -D -E -e -F -I -i -J -L -l -m -O -o -p -Q -R -S -W -w");

/// None if the program runs no other, at least with these arguments. `words` starts with the program.
pub fn unwrap(program: &str, words: &[Word], input: &Word) -> Option<Wrapped> {
    let position =
        |names: &str| words.iter().skip(1).position(|word| is_among(&word.text, names)).map(|at| at + 1);
    let subcommand = |names: &str| {
        position(names)
            .filter(|at| words[1..*at].iter().filter(|word| !word.text.starts_with('-')).count() < 3)
    };
    // Where its options start, which of them take a value, and how many operands are its own.
    let (start, valued, operands) = match program {
        "command" if position("-v -V") == Some(1) => return None,
        "command" | "builtin" | "nohup" | "setsid" | "busybox" | "unbuffer" | "chronic" | "noglob"
        | "coproc" | "torsocks" | "proxychains" | "proxychains4" | "winpty" | "fakeroot" | "unshare"
        | "cross-env" | "xvfb-run" => (1, NONE, 0),
        "sudo" | "doas" | "pkexec" => {
            (1, Valued::These("-u -g -h -p -C -D -R -T -U -r -t --user --group --chdir"), 0)
        }
        "env" if let Some(at) = position("-S --split-string") => return Some(script_from(words, at + 1)),
        "env" => (1, Valued::These("-u -C --unset --chdir"), 0),
        "exec" | "time" | "nice" | "ionice" | "stdbuf" | "strace" | "ltrace" | "caffeinate" | "dotenv"
        | "sshpass" => {
            let valued = match program {
                "exec" => "-a",
                "nice" | "ionice" => "-n -c --adjustment --class",
                "time" => "-f -o",
                "caffeinate" => "-t -w",
                "sshpass" => "-p -f -d",
                _ => "-e -i -o -p -s -f",
            };
            (1, Valued::These(valued), 0)
        }
        "flock" | "su" | "runuser" | "script" | "sg" | "nix-shell" | "npx" | "repo"
            if let Some(at) = position("-c --command --run -lc -qc")
                .filter(|at| *at < 5 && (program != "npx" || *at == 1)) =>
        {
            return Some(Wrapped {
                inner: vec![Inner::Script(words.get(at + 1)?.clone())],
                ..script_from(words, at + 1)
            });
        }
        "timeout" | "gtimeout" | "chroot" | "flock" | "taskset" | "chrt" | "gosu" | "su-exec" => {
            (1, Valued::These("-k -s -w --signal --kill-after"), 1)
        }
        "runuser" => (1, Valued::These("-u -g"), 0),
        "watch" => return Some(script_from(words, first_operand(words, 1, Valued::These("-n --interval"))?)),
        "xargs" | "parallel" => return with_items(words, input),
        "find" | "gfind" => return for_each_found(words),
        "npx" | "bunx" | "pnpx" | "uvx" => (1, PACKAGE_OPTIONS, 0),
        "npm" | "pnpm" | "yarn" | "bun" | "bundle" | "pyenv" | "rbenv" | "asdf" => {
            (subcommand("exec dlx x")? + 1, PACKAGE_OPTIONS, 0)
        }
        "uv" | "poetry" | "pipenv" | "pdm" | "hatch" | "pipx" | "conda" | "mamba" | "micromamba" | "rye"
        | "pixi" => (subcommand("run")? + 1, PACKAGE_OPTIONS, 0),
        "aws-vault" | "op" | "doppler" | "infisical" | "dotenvx" | "mise" | "railway" | "chamber"
        | "direnv" => (position("--")? + 1, NONE, 0),
        "tmux" | "screen"
            if position("new new-session new-window split-window send-keys -dm -dmS").is_some() =>
        {
            let start = if program == "tmux" { 2 } else { 1 };
            return Some(script_from(
                words,
                first_operand(words, start, Valued::These("-s -t -n -c -S -dmS"))?,
            ));
        }
        "git" => return run_by_git(words),
        "ssh" | "autossh" => {
            let host = first_operand(words, 1, SSH_OPTIONS)?;
            let wrapped = match first_operand(words, host + 1, SSH_OPTIONS) {
                Some(start) => script_from(words, start),
                None => Wrapped {
                    own: words.to_vec(),
                    inner: vec![Inner::Command(vec![Word::new("sh")])],
                    ..Wrapped::default()
                },
            };
            return Some(Wrapped { is_remote: true, ..wrapped });
        }
        "docker" | "podman" | "nerdctl" | "docker-compose" => {
            (subcommand("exec run")? + 1, CONTAINER_OPTIONS, 1)
        }
        "kubectl" | "oc" => (position("exec run debug").and(position("--"))? + 1, NONE, 0),
        "heroku" => (subcommand("run")? + 1, Valued::These("-a --app"), 0),
        _ if program.starts_with("python") && position("-m") == Some(1) => (2, NONE, 0),
        _ => return None,
    };
    let mut at = first_operand(words, start, valued)?;
    for _ in 0..operands {
        at = first_operand(words, at + 1, valued)?;
    }
    let assigned = words[at..].iter().take_while(|word| assignment_in(&word.text).is_some()).count();
    let mut inner = words[at + assigned..].to_vec();
    // As in `npx prisma@latest`.
    let first = inner.first_mut()?;
    // A runner that is given an address fetches its program from there, so the address stays its own argument.
    if first.text.contains("://") || first.text.starts_with("github:") {
        return None;
    }
    if let Some(version) = first.text.rfind('@').filter(|at| *at > 0) {
        first.text.truncate(version);
    }
    let folder = words[..at].windows(2).find(|pair| {
        is_among(&pair[0].text, "--chdir -D --directory") || program == "env" && pair[0].text == "-C"
    });
    Some(Wrapped {
        own: words[..at].to_vec(),
        inner: vec![Inner::Command(inner)],
        environment: words[at..at + assigned].to_vec(),
        folder: folder.map(|pair| pair[1].text.clone()),
        is_remote: false,
        is_in_this_shell: matches!(program, "command" | "builtin" | "time"),
    })
}

/// The first word from `start` on that is neither an option nor an option's value.
fn first_operand(words: &[Word], mut start: usize, valued: Valued) -> Option<usize> {
    loop {
        let option = &words.get(start)?.text;
        if !option.starts_with('-') {
            return Some(start);
        }
        let takes_value = match valued {
            _ if option == "--" => return words.get(start + 1).map(|_| start + 1),
            Valued::These(options) => {
                let last_of_cluster =
                    option.get(option.len() - 1..).filter(|_| !option.starts_with("--") && option.len() < 4);
                is_among(option, options)
                    || last_of_cluster.is_some_and(|last| {
                        is_among(&format!("-{last}"), options) && !is_among(&option[..2], options)
                    })
            }
            Valued::AllBut(flags) => !is_among(option, flags) && !option.contains('='),
        };
        start += 1 + usize::from(takes_value);
    }
}

/// The words from `start` on are joined, and a shell reads them.
fn script_from(words: &[Word], start: usize) -> Wrapped {
    let (own, script) = words.split_at(start.min(words.len()));
    Wrapped { own: own.to_vec(), inner: vec![Inner::Script(Word::joined(script, " "))], ..Wrapped::default() }
}

/// `xargs` puts the words of its input at the end of a command, or each in the place of a marker.
fn with_items(words: &[Word], input: &Word) -> Option<Wrapped> {
    let start = first_operand(words, 1, Valued::These("-I -n -P -L -s -d -E -a -j --jobs --max-args"))?;
    let (own, command) = words.split_at(start);
    let listed = command.iter().position(|word| word.text == ":::");
    let items: Vec<Word> = match listed {
        Some(at) => command[at + 1..].to_vec(),
        None if input.text.trim().is_empty() => vec![Word::unknown(input.sources.clone())],
        None => input.text.split_whitespace().map(|item| input.with_text(item)).collect(),
    };
    let command = &command[..listed.unwrap_or(command.len())];
    let named = own.windows(2).find(|pair| pair[0].text == "-I").map(|pair| pair[1].text.as_str());
    let attached =
        own.iter().find_map(|word| word.text.strip_prefix("-I").filter(|marker| !marker.is_empty()));
    let marker = named.or(attached).filter(|marker| !marker.is_empty()).unwrap_or("{}");
    let has_marker = command.iter().any(|word| word.text.contains(marker));
    let commands = match has_marker {
        true if items.len() <= 64 => {
            let lines =
                input.text.lines().filter(|line| line.contains(' ')).map(|line| input.with_text(line));
            items.iter().cloned().chain(lines).map(|item| replaced(command, marker, &item)).collect()
        }
        true => vec![replaced(command, marker, &Word::unknown(input.sources.clone()))],
        false => vec![[command, &items].concat()],
    };
    // GNU parallel hands its words to a shell.
    let is_parallel = words[0].text.ends_with("parallel");
    let inner = |words: Vec<Word>| {
        if is_parallel { Inner::Script(Word::joined(&words, " ")) } else { Inner::Command(words) }
    };
    Some(Wrapped {
        own: own.to_vec(),
        inner: commands.into_iter().map(inner).collect(),
        ..Wrapped::default()
    })
}

fn replaced(command: &[Word], marker: &str, item: &Word) -> Vec<Word> {
    let fill = |word: &Word| {
        let mut filled = word.with_text(word.text.replace(marker, &item.text));
        filled.push("", if word.text.contains(marker) { &item.sources } else { &[] });
        filled
    };
    command.iter().map(fill).collect()
}

/// `find -exec` gets a file below the first folder, named as the first `-name` says.
fn for_each_found(words: &[Word]) -> Option<Wrapped> {
    let is_action = |word: &Word| is_among(&word.text, "-exec -execdir -ok -okdir");
    let first_action = words.iter().position(is_action)?;
    let root =
        words.get(1).filter(|root| !root.text.starts_with(['-', '(', '!'])).map_or(".", |root| &root.text);
    let name = words[..first_action].windows(2).find(|pair| is_among(&pair[0].text, "-name -iname"));
    let found = Word::new(format!("{root}/{UNKNOWN}/{}", name.map_or("", |pair| &pair[1].text)));
    let command = |action: &[Word]| {
        let end = action.iter().position(|word| is_among(&word.text, "; +")).unwrap_or(action.len());
        Inner::Command(replaced(&action[..end], "{}", &found))
    };
    let inner = words.split(is_action).skip(1).map(command).collect();
    Some(Wrapped { own: words.to_vec(), inner, ..Wrapped::default() })
}

/// What Git runs for an alias that is given with `-c`, for each submodule, or at each commit.
fn run_by_git(words: &[Word]) -> Option<Wrapped> {
    let mut inner = Vec::new();
    for (at, pair) in words.windows(2).enumerate() {
        let (option, value) = (pair[0].text.as_str(), &pair[1]);
        let alias = value
            .text
            .strip_prefix("alias.")
            .and_then(|alias| alias.split_once('='))
            .filter(|_| option == "-c");
        if let Some((name, meaning)) = alias {
            let given = words[at + 2..].iter().skip_while(|word| word.text != name).skip(1);
            let given: Vec<String> = given.map(|word| quote(&word.text)).collect();
            let script = meaning.strip_prefix('!').map_or_else(|| format!("git {meaning}"), str::to_owned);
            inner.push(Inner::Script(value.with_text(format!("{script} {}", given.join(" ")))));
        } else if option == "submodule" && value.text == "foreach" {
            inner.extend(
                first_operand(words, at + 2, NONE)
                    .map(|start| Inner::Script(Word::joined(&words[start..], " "))),
            );
        } else if is_among(option, "-x --exec") && words[..at].iter().any(|word| word.text == "rebase") {
            inner.push(Inner::Script(value.clone()));
        }
    }
    (!inner.is_empty()).then(|| Wrapped { own: words.to_vec(), inner, ..Wrapped::default() })
}
