//! The loaded copies of a policy's code, and the call into a fresh instance of one.

use super::code::Code;
use super::engine::Pool;
use super::imports::{self, Host, Stopped};
use super::wit::callgate::policy::types as wit;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};
use std::time::Instant;
use tokio::sync::Semaphore;
use wasmtime::component::{ComponentExportIndex, InstancePre, Lift};
use wasmtime::{Engine, Store};

/// Above this an input uses the second lane.
const SMALL_BYTES: usize = 2 << 10;

pub(super) struct Lanes {
    code: Code,
    pub small: Lane,
    /// A pool slot stays with one loaded copy of the code, and resetting it costs as much as the
    /// pages that any call has dirtied there. A second copy keeps large calls from taxing small ones.
    large: OnceLock<Option<Lane>>,
    /// None for quickly compiled code, which has no pool and needs a stack of its own.
    pub slots: Option<Arc<Semaphore>>,
}

impl Lanes {
    pub fn pooled(pool: &Pool, code: &[u8]) -> wasmtime::Result<Self> {
        let unpooled = Self::unpooled(&pool.engine, code)?;
        Ok(Self { large: OnceLock::new(), slots: Some(Arc::clone(&pool.slots)), ..unpooled })
    }

    pub fn unpooled(engine: &Engine, code: &[u8]) -> wasmtime::Result<Self> {
        let code = Code::new(code);
        Ok(Self { small: Lane::new(engine, &code)?, code, large: OnceLock::from(None), slots: None })
    }

    /// None if the lane for this size is not loaded yet.
    pub fn ready_for(&self, bytes: usize) -> Option<&Lane> {
        if bytes <= SMALL_BYTES { Some(&self.small) } else { self.large.get()?.as_ref() }
    }

    pub fn large(&self) -> &Lane {
        self.large
            .get_or_init(|| Lane::new(self.small.engine(), &self.code).ok())
            .as_ref()
            .unwrap_or(&self.small)
    }
}

pub(super) struct Lane {
    instance: InstancePre<Host>,
    evaluate: ComponentExportIndex,
    inspect: Option<ComponentExportIndex>,
}

impl Lane {
    pub fn new(engine: &Engine, code: &Code) -> wasmtime::Result<Self> {
        let component = code.load(engine)?;
        let inspector = component.get_export_index(None, "callgate:policy/inspector@1.0.0");
        Ok(Self {
            evaluate: component
                .get_export_index(None, "evaluate")
                .ok_or_else(|| wasmtime::format_err!("it exports no `evaluate`"))?,
            inspect: inspector.and_then(|inspector| component.get_export_index(Some(&inspector), "inspect")),
            instance: imports::link(&component)?,
        })
    }

    pub fn engine(&self) -> &Engine {
        self.instance.engine()
    }

    pub fn inspects(&self) -> bool {
        self.inspect.is_some()
    }

    fn export(&self, store: &Store<Host>) -> &ComponentExportIndex {
        self.inspect.as_ref().filter(|_| store.data().reply.is_some()).unwrap_or(&self.evaluate)
    }

    pub fn call<T: Lift + 'static>(&self, store: &mut Store<Host>) -> wasmtime::Result<T> {
        let call = store.data().call();
        let export = self.export(store);
        let function = self
            .instance
            .instantiate(&mut *store)?
            .get_typed_func::<(&wit::Call,), (T,)>(&mut *store, export)?;
        Ok(function.call(store, (&call,)).map_err(name_unreadable_answer)?.0)
    }

    /// Runs as a future that yields every so much fuel, which spares all calls the cost of epoch checks.
    pub fn call_until<T: Lift + Send + Sync + 'static>(
        &self,
        store: &mut Store<Host>,
        deadline: Instant,
    ) -> wasmtime::Result<T> {
        let call = store.data().call();
        let export = self.export(store);
        store.data_mut().deadline = Some(deadline);
        store.fuel_async_yield_interval(Some(FUEL_BETWEEN_CHECKS))?;
        let mut running = std::pin::pin!(async {
            let function = self
                .instance
                .instantiate_async(&mut *store)
                .await?
                .get_typed_func::<(&wit::Call,), (T,)>(&mut *store, export)?;
            Ok(function.call_async(store, (&call,)).await.map_err(name_unreadable_answer)?.0)
        });
        loop {
            match running.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(answer) => return answer,
                Poll::Pending if Instant::now() > deadline => return Err(Stopped::Time.into()),
                Poll::Pending => {}
            }
        }
    }
}

/// A failure with no guest on the stack came from copying its answer out.
fn name_unreadable_answer(error: wasmtime::Error) -> wasmtime::Error {
    match error.is::<wasmtime::WasmBacktrace>() || error.is::<wasmtime::Trap>() || error.is::<Stopped>() {
        true => error,
        false => wasmtime::format_err!("its answer is malformed or past the output limit"),
    }
}

/// How often the wall clock is looked at.
const FUEL_BETWEEN_CHECKS: u64 = 2_000_000;
