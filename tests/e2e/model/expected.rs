//! What the manual promises of holds, grants and closed servers, with none of the gateway's code.

use std::collections::BTreeMap;

/// A caller, and which of a few calls it makes. Odd and even calls are held by different rules.
pub type CallId = (usize, usize);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Told {
    Ran,
    Held,
    Denied,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    Pending,
    /// With the grant that it came with.
    Approved(Option<String>),
    Denied,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Rules {
    #[default]
    Hold,
    Pass,
    Deny,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Server {
    #[default]
    Open,
    Drifted,
    Quarantined,
}

#[derive(Debug, Default)]
pub struct Expected {
    pub rules: Rules,
    pub server: Server,
    /// How often the server's state has changed, and how often its definitions have.
    pub server_changes: usize,
    pub definitions: usize,
    pub holds: BTreeMap<CallId, Standing>,
    /// Each grant's caller and rule.
    pub grants: BTreeMap<String, (usize, usize)>,
}

impl Expected {
    pub fn call(&mut self, call: CallId) -> Told {
        match (self.server, self.rules, self.holds.get(&call)) {
            (Server::Drifted | Server::Quarantined, ..) | (_, Rules::Deny, _) => Told::Denied,
            (_, Rules::Pass, _) => Told::Ran,
            (.., Some(Standing::Denied)) => Told::Denied,
            (.., standing) if matches!(standing, Some(Standing::Approved(_))) || self.is_granted(call) => {
                self.holds.remove(&call);
                Told::Ran
            }
            _ => {
                self.holds.insert(call, Standing::Pending);
                Told::Held
            }
        }
    }

    /// For a call that was waiting when its hold stopped being pending.
    pub fn wake(&mut self, call: CallId) -> Told {
        if self.holds.get(&call) == Some(&Standing::Denied) { Told::Denied } else { self.call(call) }
    }

    pub fn is_granted(&self, (caller, number): CallId) -> bool {
        self.grants.values().any(|covered| *covered == (caller, number % 2))
    }

    pub fn revoke_grant(&mut self, id: &str) {
        self.grants.remove(id);
        self.holds.retain(|_, standing| *standing != Standing::Approved(Some(id.to_owned())));
    }

    /// Only denials outlast a closed server or a revoked key.
    pub fn void(&mut self, is_affected: impl Fn(usize) -> bool) {
        self.grants.retain(|_, (caller, _)| !is_affected(*caller));
        self.holds.retain(|(caller, _), standing| !is_affected(*caller) || *standing == Standing::Denied);
    }

    pub fn set_server(&mut self, server: Server) {
        self.server = server;
        self.server_changes += 1;
        if server != Server::Open {
            self.void(|_| true);
        }
    }
}
