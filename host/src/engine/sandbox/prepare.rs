//! Compiles, configures and snapshots a policy. It runs in a child process, which can be bounded
//! and killed, and which takes the compiler's memory with it.

use super::guest::{Failure, MOST_LABELS};
use super::imports::{self, Host, Subject};
use super::job::{Compiler, Described, Fault, Job};
use super::triggers::Declared;
use super::wit::callgate::policy::types::{Call, Decision, Interest, Manifest, SettingsError};
use crate::base::config::Capability;
use crate::state::counters::CounterSpace;
use callgate_core::json::Shared;
use futures_util::FutureExt;
use parking_lot::Mutex;
use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::io::{BufRead, Read, Write};
use std::sync::Arc;
use wasmtime::Store;
use wasmtime::component::{Instance, Lift, WasmList};

/// The hidden subcommand that runs [`serve`].
pub const COMMAND: &str = "prepare-policy";
const MOST_CHILD_MEMORY: u64 = 8 << 30;
const MOST_SAMPLES: usize = 100;

/// The child's whole life. Returns whether the policy loaded.
pub fn serve() -> std::io::Result<bool> {
    use rustix::process::{Resource, Rlimit, nice, setrlimit};
    let _ = setrlimit(
        Resource::Data,
        Rlimit { current: Some(MOST_CHILD_MEMORY), maximum: Some(MOST_CHILD_MEMORY) },
    );
    let mut input = std::io::stdin().lock();
    let mut job = String::new();
    let mut component = Vec::new();
    input.read_line(&mut job)?;
    input.read_to_end(&mut component)?;
    let job: Job = serde_json::from_str(&job)?;
    let _ = nice(if job.compiler == Compiler::OptimisingLater { 10 } else { 5 });
    let prepared = prepare(&job, &component);
    let mut output = std::io::stdout().lock();
    match &prepared {
        Ok((described, code)) => {
            output.write_all(&postcard::to_stdvec(described).map_err(std::io::Error::other)?)?;
            output.write_all(code)?;
        }
        Err(fault) => serde_json::to_writer(&mut output, fault)?,
    }
    output.flush().map(|()| prepared.is_ok())
}

fn prepare(job: &Job, component: &[u8]) -> Result<(Described, Vec<u8>), Fault> {
    let functions = Arc::new(Functions::default());
    let engine = match job.compiler {
        Compiler::Quick => super::engine::quick(job.slot_size)?,
        Compiler::Optimising | Compiler::OptimisingLater => {
            super::engine::compiling(job.slot_size, functions.clone())?
        }
    };
    let mut wizer = wasmtime_wizer::Wizer::new();
    wizer.keep_init_func(true);
    let (layout, instrumented) = wizer.instrument_component(component).map_err(|error| {
        Fault::new(format!(
            "it is not a usable component ({error:#}); a policy is one component, not a composed one"
        ))
    })?;

    // A change of settings leaves the code as it was, so both compilations can be mostly reused.
    let [code_name, functions_name] = ["code", "functions"].map(|kind| job.cache_name(&engine, kind));
    let known = job.cache.read(&functions_name).and_then(|bytes| postcard::from_bytes(&bytes).ok());
    let is_first = known.is_none() && job.compiler != Compiler::Quick;
    *functions.0.lock() = known.unwrap_or_default();
    let code = match job.cache.read(&code_name) {
        Some(code) => code,
        None if job.compiler == Compiler::Quick => engine.precompile_component(&instrumented)?,
        None => {
            engine.precompile_component(&instrumented).inspect(|code| job.cache.write(&code_name, code))?
        }
    };

    let subject = Subject::sample("sample.tool", Shared::empty_object());
    let mut store = Host::store(&engine, Arc::new(subject), &job.limits, job.limits.configure_fuel)?;
    store.data_mut().counters =
        job.grants.contains(&Capability::State).then(|| CounterSpace::enforcing("sample"));
    store.data_mut().may_ask_ledger = job.grants.contains(&Capability::Provenance);
    let instance = imports::link(&super::code::Code::Copied(code).load(&engine)?)?.instantiate(&mut store)?;
    let described =
        configure(&mut store, instance, job).map_err(|fault| Fault { is_policys_own: true, ..fault })?;

    store.set_fuel(u64::MAX)?;
    store.set_hostcall_fuel(usize::MAX);
    let mut state = Snapshotted { store, instance };
    let snapshot = wizer
        .snapshot_component(&layout, &mut state)
        .now_or_never()
        .ok_or_else(|| Fault::new("the snapshot stalled"))??;
    let code = engine.precompile_component(&snapshot)?;
    if is_first && let Ok(bytes) = postcard::to_stdvec(&*functions.0.lock()) {
        job.cache.write(&functions_name, &bytes);
    }
    Ok((described, code))
}

fn configure(store: &mut Store<Host>, instance: Instance, job: &Job) -> Result<Described, Fault> {
    let wrong_world = |error: wasmtime::Error| {
        Fault::new(format!("it is not a policy of the world callgate:policy/policy@1.0.0: {error:#}"))
    };
    let describe =
        instance.get_typed_func::<(), (Manifest,)>(&mut *store, "describe").map_err(wrong_world)?;
    let configure = instance
        .get_typed_func::<(&str,), (Result<Interest, SettingsError>,)>(&mut *store, "configure")
        .map_err(wrong_world)?;
    let evaluate =
        instance.get_typed_func::<(&Call,), (Decision,)>(&mut *store, "evaluate").map_err(wrong_world)?;
    let failed = |step: &str, error, store: &Store<Host>| {
        Fault::new(format!("{step} failed: {}", Failure::of(&error, store.data()).cause))
    };

    let (manifest,) = describe.call(&mut *store, ()).map_err(|error| failed("`describe`", error, store))?;
    let ungranted = |wanted: &&String| !job.grants.iter().any(|grant| grant.name() == *wanted);
    if manifest.grants.iter().any(|wanted| ungranted(&wanted)) {
        return Err(Fault::new(format!(
            "it wants grants that it was not given; to allow them, set grants = {:?}",
            manifest.grants
        )));
    }
    store.data_mut().declared = Some(Declared::default());
    let (configured,) =
        configure.call(&mut *store, (&job.settings,)).map_err(|error| failed("`configure`", error, store))?;
    let mut declared = store.data_mut().declared.take().unwrap_or_default();
    let inspected_tools = declared.inspected_tools.take();
    let mut interest =
        configured.map_err(|error| Fault { pointer: Some(error.pointer), ..Fault::new(error.message) })?;
    let is_label = |label: &String| {
        (1..=32).contains(&label.len())
            && label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
    };
    if !interest.labels.iter().all(is_label)
        || interest.labels.iter().collect::<BTreeSet<_>>().len() > MOST_LABELS
    {
        return Err(Fault::new(format!(
            "it may declare up to {MOST_LABELS} redaction labels, each matching [a-z0-9_]{{1,32}}"
        )));
    }
    if interest.samples.len() > MOST_SAMPLES {
        return Err(Fault::new(format!("it has more than {MOST_SAMPLES} sample calls")));
    }
    for sample in &interest.samples {
        let arguments = Shared::parse(&sample.arguments)
            .map_err(|error| Fault::new(format!("a sample call is not JSON: {error}")))?;
        let subject = Subject::sample(&sample.tool, arguments);
        store.data_mut().begin(Arc::new(subject));
        let call = store.data().call();
        evaluate.call(&mut *store, (&call,)).map_err(|error| failed("its self-test", error, store))?;
    }
    let (triggers, faults) = declared.compile();
    interest
        .warnings
        .extend(faults.into_iter().map(|message| SettingsError { pointer: String::new(), message }));
    Ok(Described { manifest, interest, triggers: Arc::new(triggers), inspected_tools })
}

/// Compiled functions, by Cranelift's hash of their input.
#[derive(Debug, Default)]
struct Functions(Mutex<HashMap<Vec<u8>, bytes::Bytes>>);

impl wasmtime::CacheStore for Functions {
    fn get(&self, key: &[u8]) -> Option<Cow<'_, [u8]>> {
        self.0.lock().get(key).map(|code| code.to_vec().into())
    }

    fn insert(&self, key: &[u8], code: Vec<u8>) -> bool {
        self.0.lock().insert(key.to_vec(), code.into());
        true
    }
}

/// Reads an instance's memory and globals through the accessors that wizer added.
struct Snapshotted {
    store: Store<Host>,
    instance: Instance,
}

impl Snapshotted {
    fn read<T: Lift + 'static>(&mut self, interface: &str, name: &str) -> T {
        let interface = self.instance.get_export_index(&mut self.store, None, interface);
        let export = self
            .instance
            .get_export_index(&mut self.store, interface.as_ref(), name)
            .expect("wizer added this export");
        let accessor = self
            .instance
            .get_typed_func::<(), (T,)>(&mut self.store, export)
            .expect("wizer gave it this type");
        accessor.call(&mut self.store, ()).expect("an accessor cannot fail").0
    }
}

impl wasmtime_wizer::ComponentInstanceState for Snapshotted {
    async fn call_func_ret_list_u8(
        &mut self,
        interface: &str,
        name: &str,
        contents: impl FnOnce(&[u8]) + Send,
    ) {
        contents(self.read::<WasmList<u8>>(interface, name).as_le_slice(&self.store));
    }

    async fn call_func_ret_s32(&mut self, interface: &str, name: &str) -> i32 {
        self.read(interface, name)
    }

    async fn call_func_ret_s64(&mut self, interface: &str, name: &str) -> i64 {
        self.read(interface, name)
    }

    async fn call_func_ret_f32(&mut self, interface: &str, name: &str) -> u32 {
        self.read::<f32>(interface, name).to_bits()
    }

    async fn call_func_ret_f64(&mut self, interface: &str, name: &str) -> u64 {
        self.read::<f64>(interface, name).to_bits()
    }
}
