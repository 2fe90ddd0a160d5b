//! Running code that was downloaded, or that was hidden behind an encoding.

use crate::commands::{AND_MORE, Content, Flow};
use crate::finding::{Findings, Kind, outline};
use callgate_shell::network::{self, HTTP_CLIENTS, SOCKET_CLIENTS};
use callgate_shell::{Command, is_among};

const DECODERS: &str = "base64 base32 basenc xxd rev tr openssl uudecode gunzip zcat bunzip2 unxz";

/// Marks output that comes from the network or from a decoder, and gives the files that it goes to by itself.
pub fn add_origin(command: &Command, output: &mut Content) -> Vec<String> {
    let has = |words: &str| command.has(words);
    let program = command.program.as_str();
    let last_name = |address: &str| {
        address
            .split('?')
            .next()
            .and_then(|path| path.trim_end_matches('/').rsplit(['/', ':']).next())
            .unwrap_or_default()
            .to_owned()
    };
    if is_among(program, DECODERS) {
        output.decoder = Some(program.to_owned());
    }
    let (origin, files): (Option<String>, Vec<String>) = match program {
        _ if is_among(program, HTTP_CLIENTS) => {
            let urls = network::urls(command);
            let keeps_name = program != "curl" || command.has_flag('O') || has("--remote-name");
            let folder =
                command.values_of("-P --output-dir -d").next().filter(|_| program != "curl").unwrap_or(".");
            let named = urls.iter().filter(|_| keeps_name).map(|url| format!("{folder}/{}", last_name(url)));
            let first = urls.first().map_or_else(|| outline(command), |url| network::without_login(url));
            let is_whole = urls.len() <= 1 && !urls.iter().any(|url| url.contains('?'));
            (Some(first + if is_whole { "" } else { AND_MORE }), named.collect())
        }
        "git" | "gh" if has("clone") => {
            let operands = command.operands_without("-b --branch --depth -C -c --filter");
            let mut after = operands.iter().skip_while(|word| **word != "clone").skip(1);
            let address = after.next().copied().unwrap_or_default();
            let folder = after.next().map_or_else(
                || last_name(address).trim_end_matches(".git").to_owned(),
                |folder| (*folder).to_owned(),
            );
            (Some(network::without_login(address)), vec![folder])
        }
        "aws" | "gsutil" | "gcloud" | "scp" | "rclone" if has("cp cat copy") || program == "scp" => {
            let source = command
                .operands()
                .rev()
                .nth(usize::from(!has("- cat")))
                .filter(|source| source.contains(':'));
            let target = command.operands().next_back().unwrap_or_default();
            (
                source.map(str::to_owned),
                source
                    .iter()
                    .flat_map(|source| [target.to_owned(), format!("{target}/{}", last_name(source))])
                    .collect(),
            )
        }
        "gh" if has("api download") || has("gist") => (Some(outline(command)), Vec::new()),
        _ if is_among(program, SOCKET_CLIENTS)
            || program == "dig"
            || network::socket_of(command).is_some() =>
        {
            (Some(outline(command)), Vec::new())
        }
        // What comes out of a downloaded archive is downloaded too.
        "tar" | "unzip" | "7z" | "bsdtar" | "gunzip" => {
            let folder = command.values_of("-C --directory -d").next().unwrap_or(".");
            (None, output.download.iter().map(|_| folder.to_owned()).collect())
        }
        _ => return Vec::new(),
    };
    if origin.is_some() {
        // A server's answer does not hold what was sent to it.
        *output = Content { download: origin, ..Content::default() };
    }
    files.iter().filter(|_| output.download.is_some()).map(|path| command.resolve(path)).collect()
}

pub fn check(command: &Command, flow: &Flow, findings: &mut Findings) {
    let mut content = Content::default();
    if let Some(code) = &command.code {
        content = flow.output_of(&code.sources);
        content.add(&code.file.as_ref().map(|file| flow.file(&command.resolve(file))).unwrap_or_default());
        let runs_input = ["exec(", "eval(", "eval ", "eval<"].iter().any(|call| code.text.contains(call));
        if runs_input {
            content.add(&flow.output_of(&command.piped_from));
        }
    }
    if installs(command) {
        content.add(&flow.output_of(&command.piped_from));
        command.operands().for_each(|path| content.add(&flow.exact_file(&command.resolve(path))));
        content.add(&if command.program == "make" {
            flow.file(&command.resolve("Makefile"))
        } else {
            Content::default()
        });
    }
    match (content.download.or_else(|| remote_code(command).map(network::without_login)), content.decoder) {
        (Some(origin), _) => {
            findings.command_does(Kind::DownloadedCode, ("run", "runs code that it downloads"), &origin)
        }
        (None, Some(decoder)) if command.code.is_some() => {
            let encoded: Vec<&str> = flow
                .commands
                .iter()
                .filter(|earlier| earlier.program == decoder)
                .map(|earlier| &*earlier.input)
                .collect();
            let target = format!("{decoder}, {}", crate::commands::fingerprint(&encoded.join("\n")));
            findings.command_does(
                Kind::UnreadableCommands,
                ("encoded", "runs text that it decodes"),
                &target,
            );
        }
        _ => {}
    }
    if is_among(&command.program, "powershell pwsh") && command.has("-e -ec -enc -encodedcommand") {
        let target = crate::commands::fingerprint(&command.arguments.join(" "));
        findings.command_does(Kind::UnreadableCommands, ("encoded", "runs text that it decodes"), &target);
    }
}

/// Whether it runs the scripts of a package that it is given as a file.
fn installs(command: &Command) -> bool {
    match command.program.as_str() {
        "dpkg" | "rpm" => command.has_flag('i') || command.has_flag('U') || command.has("--install"),
        "apt" | "apt-get" | "yum" | "dnf" | "apk" | "pip" | "pip3" | "make" | "gem" | "npm" => {
            command.has("install add i")
        }
        "installer" | "crontab" | "insmod" | "open" => true,
        "kubectl" => command.has("apply create"),
        _ => false,
    }
}

/// The address of code that a program fetches and runs by itself, from somewhere other than its registry.
fn remote_code(command: &Command) -> Option<&str> {
    let is_url = |word: &&str| {
        ["http://", "https://", "git+", "git://", "github:", "gist:", "gitlab:"]
            .iter()
            .any(|start| word.starts_with(start))
    };
    let program = command.program.as_str();
    let runs = match program {
        "pip" | "pip3" | "pipx" | "uv" | "npm" | "pnpm" | "yarn" | "bun" | "cargo" | "brew" | "yum"
        | "dnf" | "gem" => command.has("install add i run"),
        "deno" | "nix" | "jbang" => command.has("run install") || program == "jbang",
        "kubectl" => command.has("apply create"),
        "rpm" | "msiexec" | "ansible-pull" | "mshta" => true,
        "npx" | "uvx" | "bunx" => {
            return command.values_of("--from -p --package").chain(command.operands()).find(is_url);
        }
        _ => false,
    };
    let valued = "-i --index-url --extra-index-url --index --default-index --find-links --registry --proxy --server --source";
    let valued = if program.starts_with("pip") || program == "uv" {
        format!("{valued} -f")
    } else {
        valued.replace("-i ", "")
    };
    command
        .operands_without(&valued)
        .into_iter()
        .filter(|_| runs)
        .map(|word| word.rsplit(' ').next().unwrap_or(word))
        .find(is_url)
}
