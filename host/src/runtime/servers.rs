//! Builds each server's part of a registry, and starts and stops servers to match.

use super::prober::Prober;
use crate::api::logins::LoginView;
use crate::base::clock::now;
use crate::base::config::{Config, OauthGrant, ServerConfig};
use crate::engine::registry::{Catalog, GoverningSkill, LoginState, Registry, Server, Servers, Vitals};
use crate::manage::servers::launch::{launch, server_config, server_configs};
use crate::proxy::upstream::{IsolationKey, Upstream, Upstreams};
use crate::state::store::{LoginRecord, SecretRecord, ServerRecord, State, Table, changed_ids};
use callgate_core::baseline::{Definitions, Fingerprint, SchemaStatus};
use callgate_core::code::CodePin;
use callgate_core::skill::SkillId;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

pub struct RunningServers {
    prober: Arc<Prober>,
    by_name: HashMap<Arc<str>, RunningServer>,
    /// Their probes begin once a registry has them.
    unprobed: Vec<Arc<Upstream>>,
    /// One has started or stopped since calls were last given them.
    has_other_upstreams: bool,
}

/// One enabled server's connections, and what they were made from.
struct RunningServer {
    upstream: Option<Arc<Upstream>>,
    vitals: Arc<Vitals>,
    config: Arc<Config>,
    record: Arc<ServerRecord>,
    secrets: Table<SecretRecord>,
    code: Option<CodePin>,
}

impl RunningServers {
    pub fn new(prober: Prober) -> Self {
        Self {
            prober: Arc::new(prober),
            by_name: HashMap::new(),
            unprobed: Vec::new(),
            has_other_upstreams: false,
        }
    }

    /// Every other server stays just as the earlier registry has it.
    pub fn reconcile(&mut self, config: &Arc<Config>, state: &State, earlier: &Registry) -> Arc<Servers> {
        let upstreams = Arc::clone(&self.prober.context.upstreams);
        let mut servers = Arc::clone(&earlier.servers);
        for name in outdated(config, state, earlier) {
            let before = earlier.servers.get(&*name);
            let mut server =
                server_config(config, state, &name).map(|own| server_view(&name, own, config, state, before));
            if let Some(server) = server.as_mut().filter(|server| server.is_enabled()) {
                server.vitals = self.keep_running(server, config, state);
                if let Some((before, upstream)) = before.zip(upstreams.get(&name)) {
                    follow_baseline(&upstream, before, server);
                }
            } else {
                self.end(&name, server.is_some());
            }
            match server {
                Some(server) => {
                    Arc::make_mut(&mut servers).insert(Arc::clone(&server.name), Arc::new(server))
                }
                None => Arc::make_mut(&mut servers).remove(&*name),
            };
        }
        if std::mem::take(&mut self.has_other_upstreams) {
            upstreams.serve(self.by_name.values().filter_map(|running| running.upstream.clone()));
        }
        if !Arc::ptr_eq(&earlier.state.logins, &state.logins) {
            end_old_logins(&upstreams, earlier, state);
        }
        servers
    }

    pub fn begin_probes(&mut self) {
        self.unprobed.drain(..).for_each(|upstream| self.prober.keep_probing(upstream));
    }

    /// Calls under way finish, and the next registry starts it anew.
    pub fn stop(&mut self, name: &str) {
        self.end(name, false);
    }

    fn end(&mut self, name: &str, at_once: bool) {
        if let Some(upstream) = self.by_name.remove(name).and_then(|running| running.upstream) {
            upstream.stop(at_once);
            self.has_other_upstreams = true;
        }
    }

    /// Starts the server anew if the way to it has changed, since no earlier probe speaks for it then.
    fn keep_running(&mut self, server: &Server, config: &Arc<Config>, state: &State) -> Arc<Vitals> {
        let pin = server.record.code.current.as_ref();
        // Its first pin is made by the process that runs, which need not start anew for it.
        let is_replaced = |running: &CodePin| {
            pin.is_some_and(|pin| pin.is_for(running.kind, &running.request) && !pin.is_same_code(running))
        };
        if self.by_name.get(&server.name).and_then(|earlier| earlier.code.as_ref()).is_some_and(is_replaced) {
            self.stop(&server.name);
        }
        self.by_name.get_mut(&server.name).into_iter().for_each(|earlier| earlier.code = pin.cloned());
        let earlier = self.by_name.get(&server.name);
        let is_same = earlier.is_some_and(|earlier| {
            Arc::ptr_eq(&earlier.config, config)
                && Arc::ptr_eq(&earlier.secrets, &state.secrets)
                && earlier.record.registration == server.record.registration
        });
        if let Some(earlier) = earlier.filter(|_| is_same) {
            return Arc::clone(&earlier.vitals);
        }
        let wanted = launch(&self.prober.context, server, config, state, true);
        let is_launched_alike = |earlier: &&RunningServer| {
            earlier.upstream.as_ref().is_some_and(|upstream| Some(&upstream.launch) == wanted.as_ref().ok())
        };
        let (upstream, vitals) = match earlier.filter(is_launched_alike) {
            Some(earlier) => (earlier.upstream.clone(), Arc::clone(&earlier.vitals)),
            None => {
                self.stop(&server.name);
                let vitals = Arc::new(Vitals::default());
                let wanted = wanted.map_err(|cause| vitals.failed(cause.to_string(), now())).ok();
                let observer = Some(Arc::clone(&self.prober) as _);
                let upstream =
                    wanted.map(|launch| self.prober.context.upstreams.start(server, launch, observer));
                self.unprobed.extend(upstream.clone());
                self.has_other_upstreams = true;
                (upstream, vitals)
            }
        };
        let running = RunningServer {
            upstream,
            vitals: Arc::clone(&vitals),
            config: Arc::clone(config),
            record: Arc::clone(&server.record),
            secrets: Arc::clone(&state.secrets),
            code: pin.cloned(),
        };
        self.by_name.insert(Arc::clone(&server.name), running);
        vitals
    }
}

/// The servers whose part of the earlier registry rests on something that has changed.
fn outdated(config: &Arc<Config>, state: &State, earlier: &Registry) -> BTreeSet<String> {
    let before = &earlier.state;
    if !earlier.is_published()
        || !Arc::ptr_eq(&earlier.config, config)
        || !Arc::ptr_eq(&before.secrets, &state.secrets)
    {
        let wanted = server_configs(config, state).map(|(name, _)| name);
        return wanted.chain(earlier.servers.keys().map(|name| &**name)).map(str::to_owned).collect();
    }
    let skills = changed_ids(&before.skills, &state.skills).into_iter().filter_map(SkillId::from_key);
    let own_records = skills.filter(|id| matches!(id, SkillId::Server(_))).map(|id| id.name().to_owned());
    let logins = changed_ids(&before.logins, &state.logins);
    let of_logins = logins.into_iter().filter_map(|id| id.split('/').next());
    let records = changed_ids(&before.servers, &state.servers).into_iter().chain(of_logins);
    records.map(str::to_owned).chain(own_records).collect()
}

/// Brings a server's connections in line with a decision about it, made here or on another replica.
fn follow_baseline(upstream: &Upstream, earlier: &Server, server: &Server) {
    let is_verified = |server: &Server| server.record.pin.status() == SchemaStatus::Verified;
    let has_new_baseline = earlier.catalog.digest.is_some()
        && earlier.catalog.digest != server.catalog.digest
        && earlier.lens == server.lens;
    let is_reopened =
        is_verified(server) && !is_verified(earlier) && earlier.record.pin.status() != SchemaStatus::Unknown;
    if has_new_baseline || is_reopened {
        upstream.retire(|_, listed| Some(listed.digest(&server.lens)) != server.catalog.digest);
    }
    // The last probe kept only the tools that the earlier filter let through.
    if earlier.lens.tools != server.lens.tools {
        upstream.probe_wanted.notify_one();
    }
}

/// Ends each connection whose session and list belong to a login that is gone or replaced.
fn end_old_logins(upstreams: &Upstreams, earlier: &Registry, state: &State) {
    let is_over = |(id, login): &(&String, &Arc<LoginRecord>)| {
        state.logins.get(*id).is_none_or(|now| now.created_at != login.created_at)
    };
    // Somebody who tried before logging in must not wait out that failure's backoff.
    for (server, person) in state
        .logins
        .keys()
        .filter(|id| !earlier.state.logins.contains_key(*id))
        .filter_map(|id| id.split_once('/'))
    {
        upstreams
            .get(server)
            .iter()
            .for_each(|upstream| upstream.release(&IsolationKey::User(person.into())));
    }
    for (id, login) in earlier.state.logins.iter().filter(is_over) {
        let LoginView { server, user, .. } = LoginView::of(id, login);
        let Some((server, upstream)) = earlier.servers.get(&*server).zip(upstreams.get(&server)) else {
            continue;
        };
        if user == server.config.baseline_user {
            upstream.release(&IsolationKey::Shared);
        }
        if let Some(person) = user.map(Arc::from) {
            server.vitals.set_personal(&person, None);
            upstream.release(&IsolationKey::User(person));
        }
    }
}

fn server_view(
    name: &str,
    own: &ServerConfig,
    config: &Config,
    state: &State,
    earlier: Option<&Arc<Server>>,
) -> Server {
    let record = state.servers.get(name).cloned().unwrap_or_default();
    let lens = record.lens(own);
    let same = |pick: fn(&ServerRecord) -> Option<&Arc<Definitions>>| {
        earlier.filter(|earlier| {
            earlier.lens == lens && pick(&earlier.record).map(Arc::as_ptr) == pick(&record).map(Arc::as_ptr)
        })
    };
    let catalog = match same(|record| record.pin.baseline()) {
        Some(earlier) => Arc::clone(&earlier.catalog),
        None => Arc::new(
            record
                .pin
                .baseline()
                .map_or_else(Catalog::default, |baseline| Catalog::new(name, baseline, &lens)),
        ),
    };
    let live_digest = match same(|record| record.pin.live()) {
        Some(earlier) => earlier.live_digest,
        None if record.pin.unapproved().is_none() => catalog.digest,
        None => record.pin.live().map(|live| Fingerprint::of(live, &lens).digest),
    };
    let id = SkillId::server(name);
    let skill = state.skill(&id).map(|record| &record.skill);
    let login = state.logins.get(&LoginRecord::id(name, own.baseline_user.as_deref()));
    let needs_person =
        own.logs_in() && own.oauth.as_ref().is_none_or(|oauth| oauth.grant == OauthGrant::AuthorizationCode);
    Server {
        name: earlier.map_or_else(|| name.into(), |earlier| Arc::clone(&earlier.name)),
        config: earlier
            .filter(|earlier| *earlier.config == *own)
            .map_or_else(|| Arc::new(own.clone()), |earlier| Arc::clone(&earlier.config)),
        declared: config.servers.contains_key(name),
        skill: GoverningSkill::of(id, state),
        flagged: skill
            .into_iter()
            .flat_map(|skill| skill.withheld())
            .map(|(kind, name)| (kind, name.to_owned()))
            .collect(),
        vitals: Arc::default(),
        probe_interval: config.probe_interval.millis(),
        login: needs_person.then_some(match login {
            None => LoginState::Missing,
            Some(login) if login.expired => LoginState::Expired,
            Some(_) => LoginState::Valid,
        }),
        record,
        lens,
        catalog,
        live_digest,
    }
}
