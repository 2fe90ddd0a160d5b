//! The places on a user's machine that the default sandbox guards.

use super::names::{GIT_SETTINGS, PROJECT_SETTINGS};
use super::rules::covers;
use std::collections::HashMap;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

const CREDENTIALS: &str = "~/.ssh ~/.gnupg ~/.password-store ~/.local/share/keyrings ~/.local/share/kwalletd ~/.Xauthority \
    ~/.aws ~/.azure ~/.kube ~/.docker ~/.oci ~/.fly ~/.boto ~/.s3cfg ~/.databrickscfg ~/.vault-token \
    ~/.terraform.d/credentials.tfrc.json ~/.config/gcloud ~/.config/doctl ~/.config/rclone ~/.config/op ~/.config/sops \
    ~/.config/gh ~/.config/hub ~/.config/glab-cli ~/.config/containers/auth.json ~/.config/git/credentials \
    ~/.git-credentials ~/.netrc ~/.npmrc ~/.yarnrc.yml ~/.pypirc ~/.pgpass ~/.my.cnf ~/.gem/credentials \
    ~/.cargo/credentials ~/.cargo/credentials.toml ~/.bash_history ~/.zsh_history ~/.local/share/fish/fish_history";
/// Only some users can read these at all.
const SYSTEM_CREDENTIALS: &str = "/etc/shadow /etc/gshadow /etc/ssl/private /etc/kubernetes /run/secrets /etc/ssh/ssh_host_rsa_key \
    /etc/ssh/ssh_host_ecdsa_key /etc/ssh/ssh_host_ed25519_key";
const BROWSERS: &str = "~/.mozilla ~/.config/mozilla ~/.thunderbird ~/.config/google-chrome ~/.config/google-chrome-beta \
    ~/.config/chromium ~/.config/BraveSoftware ~/.config/microsoft-edge ~/.config/vivaldi ~/.config/opera \
    ~/snap/firefox ~/snap/chromium ~/.var/app/org.mozilla.firefox ~/.var/app/com.google.Chrome \
    ~/.var/app/org.chromium.Chromium ~/.var/app/com.brave.Browser";
const AGENTS_LOGINS: &str = "~/.claude.json ~/.claude/.credentials.json ~/.claude/backups ~/.config/Claude \
    ~/.codex/auth.json ~/.codex/config.toml ~/.gemini/oauth_creds.json ~/.gemini/mcp-oauth-tokens.json \
    ~/.gemini/settings.json ~/.gemini/.env ~/.cursor/mcp.json ~/.config/Cursor ~/.config/cursor \
    ~/.config/Code/User/mcp.json ~/.config/Code/User/globalStorage ~/.codeium/windsurf/mcp_config.json ~/.copilot \
    ~/.config/github-copilot ~/.config/zed/settings.json ~/.config/opencode ~/.local/share/opencode/auth.json \
    ~/.mcp-auth ~/.local/share/callgate ~/.config/callgate/callgate.toml";
/// Each moves one of those elsewhere.
const CREDENTIAL_VARIABLES: &str = "KUBECONFIG AWS_SHARED_CREDENTIALS_FILE AWS_CONFIG_FILE GOOGLE_APPLICATION_CREDENTIALS \
    CLOUDSDK_CONFIG AZURE_CONFIG_DIR DOCKER_CONFIG GH_CONFIG_DIR GNUPGHOME XAUTHORITY CLAUDE_CONFIG_DIR CODEX_HOME";
const RUNS_LATER: &str = "~/.profile ~/.bashrc ~/.bash_profile ~/.bash_login ~/.bash_logout ~/.bash_aliases ~/.bashrc.d \
    ~/.bash_completion ~/.local/share/bash-completion ~/.zshrc ~/.zshenv ~/.zprofile ~/.zlogin ~/.zlogout ~/.oh-my-zsh \
    ~/.kshrc ~/.cshrc ~/.tcshrc ~/.login ~/.config/fish ~/.config/nushell ~/.xprofile ~/.xinitrc ~/.xsession \
    ~/.xsessionrc ~/.pam_environment ~/.config/environment.d ~/.config/systemd ~/.local/share/systemd \
    ~/.config/autostart ~/.config/plasma-workspace ~/.local/share/applications ~/.local/share/dbus-1 \
    ~/.config/containers/systemd ~/.gitconfig ~/.config/git ~/.vimrc ~/.vim ~/.config/nvim ~/.emacs ~/.emacs.d \
    ~/.tmux.conf ~/.config/direnv ~/bin ~/.local/bin ~/.local/lib ~/node_modules ~/.node_modules ~/.node_libraries \
    ~/.nvm ~/.pyenv ~/.rustup ~/.cargo/env ~/.cargo/config.toml ~/.config/pip ~/.pip ~/.config/uv \
    ~/.claude/CLAUDE.md ~/.claude/local ~/.codex/AGENTS.md ~/.gemini/GEMINI.md ~/.vscode/extensions ~/.cursor/extensions \
    ~/.config/Code/User/settings.json ~/.config/Code/User/tasks.json \
    /etc /boot /sys /var/spool/cron /run/systemd /usr/share /usr/libexec /usr/local/lib /usr/local/etc \
    /bin /sbin /lib /lib64 /usr/bin /usr/sbin /usr/lib /usr/lib64";
/// What any program needs in order to run.
pub const SYSTEM: &str = "/usr /bin /sbin /lib /lib32 /lib64 /etc /sys /nix/store /var/cache/fontconfig";
/// Sockets in these lead to the user's session, or to a daemon that runs commands.
const SOCKET_FOLDERS: &str = "/run/user /run/dbus /run/systemd /run/docker /run/containerd /run/podman /run/crio \
    /run/libvirt /run/screen /run/nscd /var/lib/lxd /var/lib/incus /var/snap/lxd ~/.1password ~/.colima ~/.lima ~/.rd";
/// How the name of such a socket starts, or that of a folder above it.
const SOCKET_NAMES: &str = "docker. podman. snapd ssh- agent. S.gpg-agent dbus- tmux- .X11-unix .ICE-unix wayland- \
    vscode- nvim. emacs kitty zellij";
const SOCKET_VARIABLES: &str =
    "XDG_RUNTIME_DIR SSH_AUTH_SOCK DOCKER_HOST CONTAINER_HOST DBUS_SESSION_BUS_ADDRESS";
/// Folders that everything shares, so that a grant should name something within them.
const SHARED: &str = "/ /home /tmp /var /var/tmp /var/lib /run /dev/shm /opt /srv /mnt ~ ~/.cache ~/.config ~/.local \
    ~/.local/share ~/.local/state";
/// Servers start there unless they are told otherwise, and have no business with all that it holds.
pub const OWN_CONFIG_FOLDER: &str = "~/.config/callgate";
const MOST_LINKS: usize = 40;

/// The home folders of the user, and of a server that is given another.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Homes(pub Vec<PathBuf>);

impl Homes {
    pub fn of_user_and(other: Option<&Path>) -> Self {
        let all = std::env::home_dir().into_iter().chain(other.map(Path::to_owned));
        let mut homes: Vec<_> =
            all.filter(|home| home.is_absolute()).flat_map(|home| spellings(&home)).collect();
        homes.dedup();
        Self(homes)
    }

    pub fn hidden(&self) -> Vec<PathBuf> {
        let runtime_logins = variables("XDG_RUNTIME_DIR").map(|folder| folder.join("containers/auth.json"));
        let listed = [CREDENTIALS, BROWSERS, AGENTS_LOGINS].into_iter().flat_map(|list| self.places(list));
        let readable = self
            .places(SYSTEM_CREDENTIALS)
            .filter(|path| rustix::fs::access(path, rustix::fs::Access::READ_OK).is_ok());
        all_spellings(listed.chain(readable).chain(variables(CREDENTIAL_VARIABLES)).chain(runtime_logins))
    }

    /// `search` is the server's own `PATH`, and `projects` the folders that it is known to work in.
    pub fn read_only(&self, search: &[PathBuf], projects: &[PathBuf]) -> Vec<PathBuf> {
        let on_path: Vec<_> = variables("PATH").chain(search.iter().cloned()).collect();
        let linked =
            on_path.iter().filter(|folder| self.holds(folder)).flat_map(|folder| linked_code(folder));
        // The rule for names covers these too, but not through a link or where the kernel has no Landlock.
        let of_projects = projects.iter().chain(&self.0).flat_map(|folder| {
            let in_git = GIT_SETTINGS.split_ascii_whitespace().map(|name| folder.join(".git").join(name));
            PROJECT_SETTINGS.split_ascii_whitespace().map(|name| folder.join(name)).chain(in_git)
        });
        let existing = of_projects.filter(|path| path.symlink_metadata().is_ok());
        all_spellings(self.places(RUNS_LATER).chain(linked).chain(existing).chain(on_path.iter().cloned()))
    }

    pub fn socket_folders(&self) -> Vec<PathBuf> {
        all_spellings(self.places(SOCKET_FOLDERS).chain(variables(SOCKET_VARIABLES)))
    }

    pub fn shared(&self) -> Vec<PathBuf> {
        all_spellings(self.places(SHARED).chain([std::env::temp_dir()]))
    }

    pub fn holds(&self, path: &Path) -> bool {
        self.0.iter().any(|home| covers(home, path))
    }

    /// As a person would write it in the config.
    pub fn abbreviate(&self, path: &Path) -> String {
        let inner = self.0.iter().find_map(|home| path.strip_prefix(home).ok());
        inner.map_or_else(|| path.display().to_string(), |inner| format!("~/{}", inner.display()))
    }

    pub fn places<'a>(&'a self, list: &'a str) -> impl Iterator<Item = PathBuf> + 'a {
        let moved =
            [("~/.config/", "XDG_CONFIG_HOME"), ("~/.local/share/", "XDG_DATA_HOME"), ("~/", "ZDOTDIR")];
        list.split_ascii_whitespace().flat_map(move |place| {
            let Some(inner) = place.strip_prefix('~') else { return vec![PathBuf::from(place)] };
            let elsewhere =
                moved.iter().filter_map(|(usual, variable)| Some((place.strip_prefix(usual)?, variable)));
            let elsewhere = elsewhere
                .flat_map(|(rest, variable)| variables(variable).map(move |folder| folder.join(rest)));
            self.0.iter().map(|home| home.join(inner.trim_start_matches('/'))).chain(elsewhere).collect()
        })
    }
}

pub fn has_name_of_outward_socket(path: &Path) -> bool {
    let is_one = |name: &str| SOCKET_NAMES.split_ascii_whitespace().any(|start| name.starts_with(start));
    path.iter().rev().take(2).filter_map(|name| name.to_str()).any(is_one)
}

/// The absolute paths in some variables, which may be lists or socket addresses.
pub fn variables(names: &str) -> impl Iterator<Item = PathBuf> {
    let values = names.split_ascii_whitespace().filter_map(|name| std::env::var(name).ok());
    values.flat_map(|value| paths_in(&value))
}

pub fn paths_in(text: &str) -> Vec<PathBuf> {
    let text = text.replace("file://", ":").replace("unix://", ":");
    let parts = text.split([':', '=', ',']).filter(|part| part.starts_with('/') && !part.starts_with("//"));
    parts.map(PathBuf::from).collect()
}

/// The installed programs that a folder's links lead to.
fn linked_code(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    let targets = links.filter_map(|link| link.path().canonicalize().ok());
    targets.map(|target| super::own_code::installation_of(&target).unwrap_or(target)).collect()
}

pub fn all_spellings(paths: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    // Most of them share their folders, and many are not there.
    let mut known: HashMap<OsString, Result<PathBuf, ErrorKind>> = HashMap::new();
    let mut link_at = |path: &Path| {
        let is_in_missing =
            path.parent().and_then(|folder| known.get(folder.as_os_str())) == Some(&Err(ErrorKind::NotFound));
        let read = || {
            if is_in_missing {
                Err(ErrorKind::NotFound)
            } else {
                path.read_link().map_err(|error| error.kind())
            }
        };
        known.entry(path.into()).or_insert_with(read).clone().ok()
    };
    let mut all: Vec<_> = paths.into_iter().flat_map(|path| spellings_by(&path, &mut link_at)).collect();
    all.sort_unstable_by(|one, other| one.as_os_str().cmp(other.as_os_str()));
    all.dedup();
    all
}

/// A path at each link on the way to where it leads, and that place last. Replacing any link would move it.
pub fn spellings(path: &Path) -> Vec<PathBuf> {
    spellings_by(path, |path| path.read_link().ok())
}

fn spellings_by(path: &Path, mut link_at: impl FnMut(&Path) -> Option<PathBuf>) -> Vec<PathBuf> {
    let mut all = Vec::new();
    let mut reached = PathBuf::from("/");
    let mut rest = path.to_owned();
    loop {
        let mut parts = rest.components();
        let Some(part) = parts.next() else { break };
        let after = parts.as_path().to_owned();
        match part {
            Component::ParentDir => _ = reached.pop(),
            Component::CurDir => {}
            other => reached.push(other),
        }
        rest = match link_at(&reached) {
            Some(target) if all.len() < MOST_LINKS => {
                all.push(reached.join(&after).components().collect());
                reached.pop();
                target.join(after)
            }
            _ => after,
        };
    }
    all.push(reached);
    all
}

pub fn resolved(path: &Path) -> PathBuf {
    spellings(path).pop().unwrap_or_default()
}
