//! What a guest can ask of the host. Every answer is paid for in fuel.

use super::findings::Reported;
use super::wit::callgate::policy::state::Scope;
use super::wit::callgate::policy::types as wit;
use crate::base::config::PolicyLimits;
use crate::state::auth::Principal;
use crate::state::counters::{CounterId, CounterScope, CounterSpace, Readings, Staged};
use crate::state::provenance::Recall;
use crate::state::store::Role;
use callgate_core::Millis;
use callgate_core::json::{Resolver, Shared, TextKind, Value, Walk};
use callgate_core::labels::Profile;
use callgate_core::text::cut;
use callgate_core::triggers::HasWalk;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;
use wasmtime::component::{Component, InstancePre, Linker, LinkerInstance};
use wasmtime::{Engine, Result, Store, StoreContextMut, Trap, bail, ensure, format_err};

const FUEL_PER_CALL: u64 = 500;
const FUEL_PER_SPAN: usize = 32;
const FUEL_PER_FINDING: usize = 2000;
const MOST_LOG_LINES: usize = 2000;
const LOG_LINE_BYTES: usize = 2000;
const MOST_COUNTER_USES: usize = 1000;
const COUNTER_KEY_BYTES: usize = 256;

/// A JSON value as guests read it. Its walk is made once, for all the policies that ask.
pub struct Readable {
    pub value: Shared,
    pub inputs: Option<Shared>,
    walk: OnceLock<Walk>,
}

impl Readable {
    pub fn new(value: Shared, inputs: Option<Shared>) -> Self {
        Self { value, inputs, walk: OnceLock::new() }
    }

    /// It is made again if it is needed.
    pub fn forget_walk(&mut self) {
        self.walk.take();
    }

    pub fn size(&self) -> usize {
        self.value.raw().len() + self.inputs.as_ref().map_or(0, |inputs| inputs.raw().len())
    }
}

impl HasWalk for Readable {
    fn walk(&self) -> &Walk {
        self.walk.get_or_init(|| Walk::new(self.value.value(), self.inputs.as_ref().map(Shared::value)))
    }
}

/// The gateway's own files, folders and admin address.
#[derive(Clone, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Protected {
    pub places: Vec<String>,
    /// The files among or within them that hold no secret.
    pub readable: Vec<String>,
}

/// All that a policy may learn about a call.
pub struct Subject {
    pub tool: Arc<str>,
    pub principal: Arc<Principal>,
    pub session: Option<Arc<str>>,
    pub time: Millis,
    pub arguments: Readable,
    pub definition: Option<Shared>,
    pub skills: Arc<[Arc<str>]>,
    pub protected: Arc<Protected>,
    pub readings: Arc<Readings>,
    pub profile: Profile,
    pub recall: Arc<Recall>,
    pub explaining: bool,
    /// Each policy runs even where its triggers answer, and fails if it answers otherwise.
    pub checks_triggers: bool,
    /// Set once a policy has asked for the definition.
    pub definition_read: AtomicBool,
    /// Likewise for what is protected.
    pub protected_read: AtomicBool,
}

impl Subject {
    /// A made-up call, with counters of its own.
    pub fn sample(tool: &str, arguments: Shared) -> Self {
        Self {
            tool: tool.into(),
            principal: Arc::new(Principal::named("sample", Role::Agent)),
            session: None,
            time: 0,
            arguments: Readable::new(arguments, None),
            definition: None,
            skills: Arc::default(),
            protected: Arc::default(),
            readings: Arc::new(Readings::new(Some(Arc::default()), Default::default())),
            profile: Profile::default(),
            recall: Arc::default(),
            explaining: false,
            checks_triggers: true,
            definition_read: AtomicBool::new(false),
            protected_read: AtomicBool::new(false),
        }
    }

    /// Notes that policies read of this call what they read of its redacted form.
    pub fn inherit_reads(&self, redacted: &Self) {
        self.definition_read.fetch_or(redacted.definition_read.load(Ordering::Relaxed), Ordering::Relaxed);
        self.protected_read.fetch_or(redacted.protected_read.load(Ordering::Relaxed), Ordering::Relaxed);
    }

    fn read_protected(&self) -> &Protected {
        self.protected_read.store(true, Ordering::Relaxed);
        &self.protected
    }

    /// The same call with other arguments.
    pub fn with_arguments(&self, arguments: Shared) -> Self {
        Self {
            tool: Arc::clone(&self.tool),
            principal: Arc::clone(&self.principal),
            session: self.session.clone(),
            arguments: Readable::new(arguments, self.arguments.inputs.clone()),
            definition: self.definition.clone(),
            skills: Arc::clone(&self.skills),
            protected: Arc::clone(&self.protected),
            readings: Arc::clone(&self.readings),
            recall: Arc::clone(&self.recall),
            definition_read: AtomicBool::new(false),
            protected_read: AtomicBool::new(false),
            ..*self
        }
    }
}

/// The host's side of one instance.
pub struct Host {
    pub subject: Arc<Subject>,
    pub reply: Option<Arc<Readable>>,
    /// Whose counters it uses, if it was granted any.
    pub counters: Option<CounterSpace>,
    pub alias: Option<String>,
    pub may_ask_ledger: bool,
    /// Whether a reviewer would see its findings, so that an approval can name an address for it.
    pub may_name: bool,
    pub(super) questions: usize,
    /// False while the policy is being prepared.
    pub is_serving: bool,
    /// Only while `configure` runs.
    pub(super) declared: Option<super::triggers::Declared>,
    pub deadline: Option<Instant>,
    pub staged: Vec<Staged>,
    pub log: Vec<String>,
    pub(super) findings: Reported,
    pub memory: usize,
    pub random: fastrand::Rng,
    most_memory: usize,
    counter_uses: usize,
    resolvers: Option<Box<[Resolver; 2]>>,
}

/// The WIT's `texts`, with no copy of the buffer.
#[derive(wasmtime::component::ComponentType, wasmtime::component::Lower)]
#[component(record)]
struct Texts {
    buffer: Arc<String>,
    spans: Vec<wit::Span>,
}

/// A limit or rule that the host, rather than the engine, stopped a guest at.
#[derive(Debug, thiserror::Error)]
pub enum Stopped {
    #[error("it ran past its memory limit")]
    Memory,
    #[error("it ran past its time limit")]
    Time,
    #[error("it used counters without the `state` grant")]
    NoStateGrant,
    #[error("it read a counter that the recorded call did not")]
    UnreadCounter,
    #[error("it asked the ledger without the `provenance` grant")]
    NoProvenanceGrant,
    #[error("it asked the ledger what the recorded call did not")]
    UnaskedQuestion,
}

impl Host {
    pub fn store(
        engine: &Engine,
        subject: Arc<Subject>,
        limits: &PolicyLimits,
        fuel: u64,
    ) -> Result<Store<Self>> {
        let host = Self {
            subject,
            reply: None,
            counters: None,
            alias: None,
            may_ask_ledger: false,
            may_name: false,
            questions: 0,
            is_serving: false,
            declared: None,
            deadline: None,
            staged: Vec::new(),
            log: Vec::new(),
            findings: Reported::default(),
            memory: 0,
            random: fastrand::Rng::with_seed(0),
            most_memory: limits.memory.0,
            counter_uses: 0,
            resolvers: None,
        };
        let mut store = Store::new(engine, host);
        store.limiter(|host| host);
        store.set_hostcall_fuel(limits.output.0);
        store.set_fuel(fuel)?;
        Ok(store)
    }

    pub(super) fn call(&self) -> wit::Call {
        let tool = self.alias.as_deref().unwrap_or(&self.subject.tool);
        wit::Call {
            tool: tool.to_owned(),
            server: tool.split_once('.').map_or("", |(server, _)| server).to_owned(),
            principal: self.subject.principal.name.clone(),
            time_ms: self.subject.time,
        }
    }

    /// Turns to another call, as only the sample calls before a snapshot do.
    pub fn begin(&mut self, subject: Arc<Subject>) {
        self.subject = subject;
        self.resolvers = None;
        self.counter_uses = 0;
        self.questions = 0;
        self.staged.clear();
    }

    /// Unless somebody asked for the log, only the last line is kept, to explain a trap.
    pub fn note(&mut self, message: &str) {
        if !self.subject.explaining || self.log.len() == MOST_LOG_LINES {
            self.log.pop();
        }
        self.log.push(cut(message.trim_end(), LOG_LINE_BYTES).into_owned());
    }

    fn readable(&mut self, is_reply: bool) -> Result<(&Readable, &mut Option<Box<[Resolver; 2]>>)> {
        let readable = if is_reply { self.reply.as_deref() } else { Some(&self.subject.arguments) };
        Ok((
            readable.ok_or_else(|| format_err!("there is no result before the call has run"))?,
            &mut self.resolvers,
        ))
    }

    /// A counter's full name and its value, with what this evaluation has staged.
    fn counter(&mut self, scope: Scope, key: &str) -> Result<(CounterId, u64)> {
        let policy = self.counters.as_ref().ok_or(Stopped::NoStateGrant)?;
        self.counter_uses += 1;
        ensure!(
            self.counter_uses <= MOST_COUNTER_USES,
            "it used counters more than {MOST_COUNTER_USES} times"
        );
        ensure!(key.len() <= COUNTER_KEY_BYTES, "a counter's key is longer than {COUNTER_KEY_BYTES} bytes");
        let Subject { principal, session, readings, time, .. } = &*self.subject;
        let scope = match scope {
            Scope::Global => CounterScope::Global,
            Scope::Principal => CounterScope::Principal(&principal.name),
            Scope::Session => CounterScope::Session(&principal.name, session.as_deref()),
        };
        let name = policy.id(key, scope);
        let known = readings.get(&name, *time).ok_or(Stopped::UnreadCounter)?;
        let value = self
            .staged
            .iter()
            .filter(|add| add.counter == name)
            .fold(known, |sum, add| sum.saturating_add(add.amount));
        Ok((name, value))
    }
}

impl wasmtime::ResourceLimiter for Host {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> Result<bool> {
        self.memory += desired - current;
        if self.memory > self.most_memory { Err(Stopped::Memory.into()) } else { Ok(true) }
    }

    fn table_growing(&mut self, _: usize, desired: usize, _: Option<usize>) -> Result<bool> {
        Ok(desired <= 100_000)
    }
}

pub type Context<'a> = StoreContextMut<'a, Host>;

pub fn charge(context: &mut Context, bytes: usize) -> Result<()> {
    if context.data().deadline.is_some_and(|deadline| Instant::now() > deadline) {
        bail!(Stopped::Time);
    }
    let left = context.get_fuel()?.checked_sub(FUEL_PER_CALL + bytes as u64).ok_or(Trap::OutOfFuel)?;
    context.set_fuel(left)
}

pub fn link(component: &Component) -> Result<InstancePre<Host>> {
    let mut linker = Linker::new(component.engine());
    readable(linker.instance("callgate:policy/arguments@1.0.0")?, false)?;
    readable(linker.instance("callgate:policy/reply@1.0.0")?, true)?;
    context(linker.instance("callgate:policy/context@1.0.0")?)?;
    state(linker.instance("callgate:policy/state@1.0.0")?)?;
    list(&mut linker.instance("callgate:policy/gateway@1.1.0")?, "readable", |subject| {
        subject.read_protected().readable.clone()
    })?;
    findings(linker.instance("callgate:policy/findings@1.1.0")?)?;
    super::triggers::link(linker.instance("callgate:policy/triggers@1.1.0")?)?;
    super::triggers::link_results(linker.instance("callgate:policy/results@1.1.0")?)?;
    super::provenance::link_tool(linker.instance("callgate:policy/tool@1.1.0")?)?;
    super::provenance::link(linker.instance("callgate:policy/provenance@1.1.0")?)?;
    super::inert::link(&mut linker, component)?;
    linker.instantiate_pre(component)
}

fn readable(mut interface: LinkerInstance<Host>, is_reply: bool) -> Result<()> {
    interface.func_wrap("json", move |mut context: Context, (): ()| {
        let text = context.data_mut().readable(is_reply)?.0.value.raw().to_owned();
        charge(&mut context, text.len()).map(|()| (text,))
    })?;
    let mut getter = |name, read: fn(Value) -> Option<String>| {
        interface.func_wrap(name, move |mut context: Context, (pointer,): (String,)| {
            let (readable, resolvers) = context.data_mut().readable(is_reply)?;
            let resolver = &mut resolvers.get_or_insert_default()[usize::from(is_reply)];
            let text = resolver.resolve(readable.value.value(), &pointer).and_then(read);
            charge(&mut context, pointer.len() + text.as_ref().map_or(0, String::len)).map(|()| (text,))
        })
    };
    getter("get", |value| Some(value.raw().to_owned()))?;
    getter("get-string", |value| value.as_str().map(Into::into))?;
    interface.func_wrap("walk", move |mut context: Context, (): ()| {
        // A guest that could not pay for the walk does not have it built.
        let values = context.data_mut().readable(is_reply)?.0.value.value().size();
        ensure!(context.get_fuel()? >= values as u64, Trap::OutOfFuel);
        let walk = context.data_mut().readable(is_reply)?.0.walk();
        let spans = walk.spans.iter().map(|span| wit::Span {
            start: span.start,
            end: span.end,
            key: span.key,
            kind: match span.kind {
                TextKind::Value => wit::TextKind::Value,
                TextKind::Key => wit::TextKind::Key,
                TextKind::Number => wit::TextKind::Number,
                TextKind::Input => wit::TextKind::Input,
            },
        });
        let texts = Texts { buffer: Arc::clone(&walk.buffer), spans: spans.collect() };
        charge(&mut context, texts.buffer.len() + FUEL_PER_SPAN * texts.spans.len()).map(|()| (texts,))
    })?;
    interface.func_wrap("pointer-at", move |mut context: Context, (index,): (u32,)| {
        let walk = context.data_mut().readable(is_reply)?.0.walk();
        let span =
            walk.spans.get(index as usize).ok_or_else(|| format_err!("the walk has no span {index}"))?;
        // No JSON Pointer starts like these, so a redaction cannot reach a value through them.
        let pointer = match span.kind {
            TextKind::Key => format!("key:{}", walk.pointer(span)),
            TextKind::Input => format!("input:{}", walk.pointer(span)),
            TextKind::Value | TextKind::Number => walk.pointer(span),
        };
        charge(&mut context, pointer.len()).map(|()| (pointer,))
    })
}

fn list(interface: &mut LinkerInstance<Host>, name: &str, items: fn(&Subject) -> Vec<String>) -> Result<()> {
    interface.func_wrap(name, move |mut context: Context, (): ()| {
        let items = items(&context.data().subject);
        charge(&mut context, items.iter().map(String::len).sum()).map(|()| (items,))
    })
}

fn findings(mut interface: LinkerInstance<Host>) -> Result<()> {
    interface.func_wrap("report", |mut context: Context, (id, text): (String, String)| {
        charge(&mut context, FUEL_PER_FINDING + id.len() + text.len())?;
        context.data_mut().findings.add(&id, &text);
        Ok(())
    })
}

fn context(mut interface: LinkerInstance<Host>) -> Result<()> {
    list(&mut interface, "skills", |subject| subject.skills.iter().map(|skill| skill.to_string()).collect())?;
    list(&mut interface, "groups", |subject| subject.principal.groups.clone())?;
    list(&mut interface, "protected", |subject| subject.read_protected().places.clone())?;
    interface.func_wrap("definition", |mut context: Context, (): ()| {
        let subject = &context.data().subject;
        subject.definition_read.store(true, Ordering::Relaxed);
        let text = subject.definition.as_ref().map(|definition| definition.raw().to_owned());
        charge(&mut context, text.as_ref().map_or(0, String::len)).map(|()| (text,))
    })?;
    interface.func_wrap("claims", |mut context: Context, (): ()| {
        let text = context.data().subject.principal.claims.clone().unwrap_or_else(|| "{}".to_owned());
        charge(&mut context, text.len()).map(|()| (text,))
    })?;
    interface.func_wrap("explaining", |context: Context, (): ()| Ok((context.data().subject.explaining,)))?;
    interface.func_wrap("log", |mut context: Context, (message,): (String,)| {
        context.data_mut().note(&message);
        charge(&mut context, message.len())
    })
}

fn state(mut interface: LinkerInstance<Host>) -> Result<()> {
    interface.func_wrap("get", |mut context: Context, (scope, key): (Scope, String)| {
        Ok((context.data_mut().counter(scope, &key)?.1,))
    })?;
    interface.func_wrap(
        "add",
        |mut context: Context,
         (scope, key, amount, limit, lifetime): (Scope, String, u64, Option<u64>, u64)| {
            let (counter, value) = context.data_mut().counter(scope, &key)?;
            let fits = limit.is_none_or(|limit| value.saturating_add(amount) <= limit);
            context.data_mut().staged.extend((fits && amount > 0).then_some(Staged {
                counter,
                amount,
                limit,
                lifetime,
            }));
            Ok((fits,))
        },
    )
}
