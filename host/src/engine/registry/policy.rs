//! One loaded revision of a policy.

use crate::base::config::{Capability, PolicyMode};
use crate::engine::sandbox::{Failure, Guest, PolicyScope, Readable, Run, Subject};
use crate::state::auth::Principal;
use crate::state::counters::CounterSpace;
use crate::state::store::{PolicyRevision, PolicySpec};
use arc_swap::ArcSwapOption;
use callgate_core::globs::Globs;
use callgate_core::triggers::StandingAnswer;
use callgate_core::verdict::{Answer, Source, Verdict};
use std::borrow::Cow;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

pub struct Policy {
    pub name: Arc<str>,
    pub revision: u32,
    pub candidate: bool,
    pub spec: Arc<PolicySpec>,
    pub guest: Arc<Guest>,
    counters: CounterSpace,
    /// Why it denies all that it would judge, such as a revoked key.
    pub distrusted: ArcSwapOption<String>,
    covered: OnceLock<Option<Globs>>,
    pub stats: PolicyStats,
}

/// Since the revision was loaded.
#[derive(Default)]
pub struct PolicyStats {
    pub evaluations: AtomicU64,
    /// Those of them that its triggers answered.
    pub untriggered: AtomicU64,
    pub failures: AtomicU64,
    pub fuel: AtomicU64,
}

impl Policy {
    pub fn new(
        name: &str,
        revision: u32,
        candidate: bool,
        spec: Arc<PolicySpec>,
        guest: Arc<Guest>,
    ) -> Arc<Self> {
        let counters = match (candidate, spec.mode) {
            (true, _) => CounterSpace::candidate(name),
            (false, PolicyMode::Shadow) => CounterSpace::shadow(name),
            (false, PolicyMode::Enforce) => CounterSpace::enforcing(name),
        };
        Arc::new(Self {
            name: name.into(),
            revision,
            candidate,
            spec,
            guest,
            counters,
            distrusted: ArcSwapOption::empty(),
            covered: OnceLock::new(),
            stats: PolicyStats::default(),
        })
    }

    /// `standing` is what its triggers answer.
    pub async fn evaluate(&self, subject: &Arc<Subject>, standing: Option<&StandingAnswer>) -> Run<Answer> {
        if let Some(cause) = &*self.distrusted.load() {
            return Run::free(match self.only_watched(&subject.tool) {
                true => Ok(Answer::new(self.source(), Verdict::Audit, cause.as_str())),
                false => Err(Failure::new(format!("{cause}; an operator must update or remove it"))),
            });
        }
        if let Some(StandingAnswer { verdict, reason, rule }) = standing.filter(|_| !subject.checks_triggers)
        {
            self.stats.untriggered.fetch_add(1, Relaxed);
            return Run::free(Ok(Answer {
                rule: rule.clone(),
                ..Answer::new(self.source(), *verdict, reason)
            }));
        }
        let running = self.guest.evaluate(subject, standing, self.scope(&subject.tool), self.source());
        self.within_grants(Box::pin(running).await)
    }

    pub fn inspects(&self, tool: &str) -> bool {
        self.guest.inspects(&self.name_for(tool)) && (self.enforces() || self.distrusted.load().is_none())
    }

    pub async fn inspect(&self, subject: &Arc<Subject>, reply: &Arc<Readable>) -> Run<Answer> {
        if let Some(cause) = &*self.distrusted.load() {
            return Run::free(Err(Failure::new(cause)));
        }
        self.within_grants(self.guest.inspect(subject, reply, self.scope(&subject.tool), self.source()).await)
    }

    pub fn is(&self, name: &str, revision: &PolicyRevision, candidate: bool) -> bool {
        (&*self.name, self.revision, self.candidate) == (name, revision.number, candidate)
            && self.spec == revision.spec
    }

    pub fn source(&self) -> Source {
        Source::Policy(Arc::clone(&self.name))
    }

    /// The name under which its rules know a tool.
    pub fn name_for<'a>(&self, tool: &'a str) -> Cow<'a, str> {
        self.alias(tool).map_or(tool.into(), Cow::Owned)
    }

    pub fn enforces(&self) -> bool {
        !self.candidate && self.spec.mode == PolicyMode::Enforce
    }

    /// Whether its `allow` is no judgement. `flow` sees every call, and must not end the record of those that nothing judges.
    pub fn only_objects_to(&self, tool: &str) -> bool {
        self.spec.module == "builtin:flow"
            && self.covered().is_some_and(|covered| !covered.matches(&self.name_for(tool)))
    }

    /// Whether it judges a tool for at least some callers.
    pub fn may_judge(&self, tool: &str) -> bool {
        let PolicySpec { applies_to, except, .. } = &*self.spec;
        let is_excepted_for_all =
            except.groups.is_empty() && except.principals.is_empty() && except.tools.matches(tool);
        self.guest.tools.matches(&self.name_for(tool))
            && (applies_to.tools.is_empty() || applies_to.tools.matches(tool))
            && !is_excepted_for_all
    }

    pub fn judges(&self, tool: &str, principal: &Principal) -> bool {
        let PolicySpec { applies_to, except, .. } = &*self.spec;
        self.guest.tools.matches(&self.name_for(tool))
            && applies_to.matches(tool, &principal.name, &principal.groups)
            && (except.is_empty() || !except.matches(tool, &principal.name, &principal.groups))
    }

    /// Whether it could never have stopped this tool. Only the built-in module's word is taken for that.
    fn only_watched(&self, tool: &str) -> bool {
        let default = self.spec.settings["default_verdict"].as_str().unwrap_or("audit");
        self.spec.module == "builtin:rules"
            && ["allow", "audit"].contains(&default)
            && self.covered().is_some_and(|covered| !covered.matches(&self.name_for(tool)))
    }

    fn covered(&self) -> Option<&Globs> {
        let globs = || {
            self.guest.described.interest.rules.iter().map(|cover| cover.tools.clone()).collect::<Vec<_>>()
        };
        self.covered.get_or_init(|| globs().try_into().ok()).as_ref()
    }

    fn alias(&self, tool: &str) -> Option<String> {
        self.spec.pack.as_ref()?.alias(tool)
    }

    /// A pack has only what it was granted, even where it runs on a built-in module.
    fn withholds(&self, grant: Capability) -> bool {
        self.spec.pack.is_some() && !self.spec.grants.contains(&grant)
    }

    fn scope(&self, tool: &str) -> PolicyScope {
        let counters = (!self.withholds(Capability::State)).then(|| self.counters.clone());
        PolicyScope { counters, alias: self.alias(tool), enforces: self.enforces() }
    }

    fn within_grants(&self, run: Run<Answer>) -> Run<Answer> {
        run.checked(|answer| match !answer.redactions.is_empty() && self.withholds(Capability::Redact) {
            true => Err("it redacted without the `redact` grant"),
            false => Ok(answer),
        })
    }
}
