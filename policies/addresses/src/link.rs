//! A URL, read as a client would read it.

use crate::hosts;
use percent_encoding::percent_decode_str;

pub struct Link {
    pub host: String,
    /// Decoded, and without a slash at the end.
    pub path: String,
    /// With its `?`. A login follows it, since that is sent too.
    pub query: String,
}

impl Link {
    /// The scheme may be left out. `git@host:path` is read too.
    pub fn parse(written: &str) -> Option<Self> {
        let schemed = written.split_once("://").filter(|(scheme, _)| is_scheme(scheme));
        let rest = schemed.map_or(written, |(_, rest)| rest).trim_start_matches(['/', '\\']);
        let rest = rest.split('#').next()?;
        let (authority, rest) = rest.split_at(rest.find(['/', '\\', '?']).unwrap_or(rest.len()));
        let (login, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (path, query) = rest.split_at(rest.find('?').unwrap_or(rest.len()));
        let first_folder = host.split_once(':').filter(|(name, after)| {
            schemed.is_none() && !name.starts_with('[') && !after.bytes().all(|byte| byte.is_ascii_digit())
        });
        let (host, path) = match first_folder {
            Some((name, folder)) => (name, format!("/{folder}{path}")),
            None => (host, decoded(path)),
        };
        let mut query = decoded(query.trim_end_matches('?')).replace("&amp;", "&");
        if !login.is_empty() && login != "git" {
            query = format!("{query} {login}");
        }
        let host = hosts::normalise(&decoded(host));
        let is_host = !host.is_empty() && !host.contains(char::is_whitespace);
        is_host.then(|| Self { host, path: path.trim_end_matches('/').to_owned(), query })
    }

    pub fn whole(&self) -> String {
        [&*self.host, &self.path, &self.query].concat()
    }

    pub fn without_query(&self) -> String {
        [&*self.host, &self.path].concat()
    }

    pub fn is_only_a_host(&self) -> bool {
        self.path.is_empty() && self.query.is_empty()
    }

    pub fn is_on_code_host(&self) -> bool {
        hosts::is_code_host(&self.host)
    }

    /// As `owner/name`.
    pub fn repository(&self) -> Option<String> {
        let path = self.path.strip_prefix("/repos").filter(|_| self.host.starts_with("api."));
        let mut folders = path.unwrap_or(&self.path).split('/').skip(1).filter(|_| self.is_on_code_host());
        Some(format!("{}/{}", folders.next()?, folders.next()?))
    }
}

pub fn is_scheme(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte))
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}
