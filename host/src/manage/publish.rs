//! Builds the registry from the config and the store, and starts and stops servers to match it.

use super::{Control, Running, secrets};
use crate::base::config::{Config, OauthGrant, PolicyMode, ServerConfig};
use crate::engine::packs::trust::Trust;
use crate::engine::registry::{
    Catalog, GoverningSkill, LoginState, Policy, Registry, Server, SkillIndex, Vitals, protected_places,
};
use crate::proxy::upstream::{Launch, Observer, Surroundings, Upstream};
use crate::state::auth::Keys;
use crate::state::store::{LoginRecord, SecretRecord, ServerRecord, State, Table};
use callgate_core::baseline::{Definitions, Fingerprint, Lens, SchemaStatus};
use callgate_core::skill::SkillId;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// How long a replica may judge with policies that the workspace has replaced.
const LONGEST_BEHIND: Duration = Duration::from_secs(60);

/// One enabled server's connections, and what they were made from.
pub struct Runtime {
    upstream: Option<Arc<Upstream>>,
    vitals: Arc<Vitals>,
    config: Arc<Config>,
    record: Arc<ServerRecord>,
    secrets: Table<SecretRecord>,
}

impl Runtime {
    /// Calls under way finish.
    pub fn stop(self) {
        self.upstream.iter().for_each(|upstream| upstream.stop(false));
    }
}

impl Running {
    /// A revision that another replica made live may not be loaded here yet. Until all that enforce
    /// are, the earlier set serves whole, for a time. The second value says why nothing is served.
    fn policy_set(&mut self, state: &State, earlier: &Registry) -> (Vec<Arc<Policy>>, Option<Arc<str>>) {
        let (mut loaded, mut lacks_any, mut lacks_enforcing) = (Vec::new(), false, false);
        for (name, revision, candidate) in state.running_revisions() {
            let policy = self.policies.iter().find(|policy| policy.is(name, revision, candidate));
            lacks_any |= policy.is_none();
            lacks_enforcing |= policy.is_none() && !candidate && revision.spec.mode == PolicyMode::Enforce;
            loaded.extend(policy.cloned());
        }
        self.lacks_policies = lacks_any;
        if !lacks_enforcing {
            (self.behind_since, self.load_failure) = (None, None);
            return (loaded, None);
        }
        let is_late = self.behind_since.get_or_insert_with(Instant::now).elapsed() > LONGEST_BEHIND;
        let has_no_set = earlier.state.sequence == 0 || earlier.halt.is_some();
        let waiting = (is_late || has_no_set).then_some("this replica is loading its policies");
        (earlier.policies.clone(), self.load_failure.as_deref().or(waiting).map(Arc::from))
    }
}

impl Control {
    pub(super) fn publish(&self) {
        let mut running = self.running.lock();
        if !running.is_serving || running.is_applying {
            return;
        }
        let (state, earlier) = (self.store.state(), self.registry.get());
        let mut servers = BTreeMap::new();
        let config = Arc::clone(&running.config);
        for (name, own) in server_configs(&config, &state) {
            let mut server = server_view(name, own, &config, &state, earlier.servers.get(name));
            if server.is_enabled() {
                server.vitals = self.keep_running(&mut running, &server, &state);
                if let Some((earlier, upstream)) = earlier.servers.get(name).zip(self.upstream(name)) {
                    follow_baseline(&upstream, earlier, &server);
                }
            }
            servers.insert(Arc::clone(&server.name), Arc::new(server));
        }
        running.servers.retain(|name, runtime| {
            let is_wanted = servers.get(name).is_some_and(|server| server.is_enabled());
            runtime
                .upstream
                .iter()
                .filter(|_| !is_wanted)
                .for_each(|upstream| upstream.stop(servers.contains_key(name)));
            is_wanted
        });
        let upstreams = running
            .servers
            .iter()
            .filter_map(|(name, runtime)| Some((Arc::clone(name), runtime.upstream.clone()?)));
        self.upstreams.store(Arc::new(HashMap::from_iter(upstreams)));

        if !Arc::ptr_eq(&earlier.state.logins, &state.logins) {
            self.end_old_logins(&earlier, &state);
        }
        let (policies, halt) = running.policy_set(&state, &earlier);
        for policy in &policies {
            policy
                .distrusted
                .store(Trust { config: &config, state: &state }.objection(&policy.spec).map(Arc::new));
        }
        let unchanged = Arc::ptr_eq(&earlier.config, &running.config);
        self.registry.set(Registry {
            keys: if Arc::ptr_eq(&earlier.state.keys, &state.keys) {
                Arc::clone(&earlier.keys)
            } else {
                Arc::new(Keys::new(&state.keys))
            },
            servers,
            policies,
            halt,
            skills: if Arc::ptr_eq(&earlier.state.skills, &state.skills) {
                Arc::clone(&earlier.skills)
            } else {
                Arc::new(SkillIndex::new(&state))
            },
            protected: if unchanged {
                Arc::clone(&earlier.protected)
            } else {
                Arc::new(protected_places(&running.config))
            },
            config: Arc::clone(&running.config),
            state,
        });
    }

    /// Starts the server anew if the way to it has changed, since no earlier probe speaks for it then.
    fn keep_running(&self, running: &mut Running, server: &Server, state: &State) -> Arc<Vitals> {
        let earlier = running.servers.remove(&server.name);
        let is_same = earlier.as_ref().is_some_and(|earlier| {
            Arc::ptr_eq(&earlier.config, &running.config)
                && Arc::ptr_eq(&earlier.secrets, &state.secrets)
                && earlier.record.registration == server.record.registration
        });
        let launch = (!is_same).then(|| self.launch(server, &running.config, state, true));
        let (upstream, vitals) = match (earlier, launch) {
            (Some(earlier), None) => (earlier.upstream, earlier.vitals),
            (Some(Runtime { upstream: Some(upstream), vitals, .. }), Some(Ok(launch)))
                if upstream.launch == launch =>
            {
                (Some(upstream), vitals)
            }
            (earlier, launch) => {
                earlier.into_iter().for_each(Runtime::stop);
                let vitals = Arc::new(Vitals::default());
                let launch = launch.and_then(|launch| {
                    launch.map_err(|cause| vitals.failed(cause, crate::base::clock::now())).ok()
                });
                let upstream = launch.map(|launch| self.new_upstream(server, launch, self.me.clone()));
                upstream.iter().for_each(|upstream| self.supervise(upstream));
                (upstream, vitals)
            }
        };
        let (config, record, secrets) =
            (Arc::clone(&running.config), Arc::clone(&server.record), Arc::clone(&state.secrets));
        running.servers.insert(
            Arc::clone(&server.name),
            Runtime { upstream, vitals: Arc::clone(&vitals), config, record, secrets },
        );
        vitals
    }

    /// Without `credentials`, nothing sealed is opened and no header or variable is passed.
    pub(super) fn launch(
        &self,
        server: &Server,
        config: &Config,
        state: &State,
        credentials: bool,
    ) -> Result<Launch, String> {
        match server.record.registration.as_ref().filter(|_| !server.declared) {
            Some(registration) => {
                let headers = credentials
                    .then(|| secrets::auth_headers(&server.name, registration, &self.store.key))
                    .transpose()?;
                let oauth = credentials
                    .then(|| secrets::oauth(&server.name, registration, &self.store.key))
                    .transpose()?;
                let own = ServerConfig { oauth: oauth.flatten(), ..ServerConfig::clone(&server.config) };
                let open = |sealed: &String| {
                    self.store.key.open_text(&registration.query_binding(&server.name), sealed)
                };
                let query = registration.query.as_ref().filter(|_| credentials).map(open).transpose();
                let query =
                    query.map_err(|_| "its endpoint's query does not open; set the endpoint again")?;
                let launch = Launch::registered(&own, config, headers.unwrap_or_default(), query.as_deref())?;
                Ok(Launch { login: launch.login.clone().filter(|_| credentials), ..launch })
            }
            None if credentials => {
                Launch::declared(&server.config, config, &|name| secrets::open(state, &self.store.key, name))
            }
            None => {
                let mut bare =
                    ServerConfig { headers: BTreeMap::new(), ..ServerConfig::clone(&server.config) };
                bare.env.retain(|_, value| !value.contains("${") || value.contains("${project}"));
                Ok(Launch { login: None, ..Launch::declared(&bare, config, &|_| Ok(String::new()))? })
            }
        }
    }

    pub(super) fn new_upstream(
        &self,
        server: &Server,
        launch: Launch,
        observer: Weak<Self>,
    ) -> Arc<Upstream> {
        let observer: Weak<dyn Observer> = observer;
        let logins = Some(Arc::clone(&self.logins) as _);
        let surroundings =
            Surroundings { egress: Arc::clone(&self.egress), observer, logins, tasks: self.tasks.clone() };
        Upstream::new(
            Arc::clone(&server.name),
            launch,
            server.record.pin.baseline().map(|baseline| baseline.revision),
            surroundings,
        )
    }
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

/// The file's servers, and then those from the API that it does not shadow.
pub(super) fn server_configs<'a>(
    config: &'a Config,
    state: &'a State,
) -> impl Iterator<Item = (&'a str, &'a ServerConfig)> {
    let registered =
        state.servers.iter().filter_map(|(name, record)| Some((name, &record.registration.as_ref()?.config)));
    let registered = registered.filter(|(name, _)| !config.servers.contains_key(*name));
    config.servers.iter().chain(registered).map(|(name, server)| (name.as_str(), server))
}

pub(super) fn lens(config: &ServerConfig, record: &ServerRecord) -> Lens {
    Lens { tools: config.tools.clone(), rejected: record.rejected.clone(), ignore: config.ignore.clone() }
}

fn server_view(
    name: &str,
    own: &ServerConfig,
    config: &Config,
    state: &State,
    earlier: Option<&Arc<Server>>,
) -> Server {
    let record = state.servers.get(name).cloned().unwrap_or_default();
    let lens = lens(own, &record);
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
