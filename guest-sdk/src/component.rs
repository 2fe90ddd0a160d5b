//! The glue between the traits and the WIT. Only the export macros use it.

use crate::call::Host;
use crate::json::Source;
use crate::{
    AddressKind, Call, Decision, Inspection, Inspector, Json, Label, Origin, Policy, Scope, SettingsError,
};
use additions::callgate::policy::{provenance, tool};
use policy::callgate::policy::types::Texts;
pub use policy::callgate::policy::types::{Call as RawCall, Interest, Manifest};
use policy::callgate::policy::{arguments, context, state};
use std::sync::OnceLock;

pub mod policy {
    wit_bindgen::generate!({
        path: "../wit",
        world: "policy",
        pub_export_macro: true,
        export_macro_name: "export_policy_world",
        additional_derives: [PartialEq],
    });
}

// A world of its own, so that a policy that inspects nothing exports nothing more.
pub mod inspecting {
    wit_bindgen::generate!({
        path: "../wit",
        inline: "package callgate:sdk;
            world inspecting {
                import callgate:policy/reply@1.0.0;
                export callgate:policy/inspector@1.0.0;
            }",
        world: "callgate:sdk/inspecting",
        pub_export_macro: true,
        export_macro_name: "export_inspecting_world",
        with: {
            "callgate:policy/types@1.0.0": crate::component::policy::callgate::policy::types,
            "callgate:policy/reply@1.0.0": generate,
            "callgate:policy/inspector@1.0.0": generate,
        },
    });
}

pub(crate) mod additions {
    wit_bindgen::generate!({ path: "../wit/1.1", world: "additions" });
}

/// Exports a [`Policy`](crate::Policy) as the component.
#[macro_export]
macro_rules! export_policy {
    ($policy:ty) => {
        $crate::export_policy!($policy, inspects: false);
    };
    ($policy:ty, inspects: $inspects:literal) => {
        #[doc(hidden)]
        pub struct CallgateComponent;

        static CALLGATE_POLICY: ::std::sync::OnceLock<$policy> = ::std::sync::OnceLock::new();

        impl $crate::component::policy::Guest for CallgateComponent {
            fn describe() -> $crate::component::Manifest {
                $crate::component::describe::<$policy>($inspects)
            }

            fn configure(
                settings: String,
            ) -> Result<$crate::component::Interest, $crate::SettingsError> {
                $crate::component::configure(&CALLGATE_POLICY, &settings)
            }

            fn evaluate(call: $crate::component::RawCall) -> $crate::Decision {
                $crate::component::evaluate(&CALLGATE_POLICY, &call)
            }
        }

        #[cfg(target_arch = "wasm32")]
        $crate::component::policy::export_policy_world!(
            CallgateComponent with_types_in $crate::component::policy
        );
    };
}

/// Exports a policy that is also an [`Inspector`](crate::Inspector).
#[macro_export]
macro_rules! export_inspecting_policy {
    ($policy:ty) => {
        $crate::export_policy!($policy, inspects: true);

        impl $crate::component::inspecting::exports::callgate::policy::inspector::Guest
            for CallgateComponent
        {
            fn inspect(call: $crate::component::RawCall) -> $crate::Inspection {
                $crate::component::inspect(&CALLGATE_POLICY, &call)
            }
        }

        #[cfg(target_arch = "wasm32")]
        $crate::component::inspecting::export_inspecting_world!(
            CallgateComponent with_types_in $crate::component::inspecting
        );
    };
}

pub fn describe<P: Policy>(inspects: bool) -> Manifest {
    let wanted = [("state", P::USES_STATE), ("results", inspects), ("provenance", P::USES_PROVENANCE)];
    Manifest {
        name: P::NAME.to_owned(),
        version: P::VERSION.to_owned(),
        settings_schema: P::SETTINGS_SCHEMA.map(str::to_owned),
        grants: wanted.iter().filter(|grant| grant.1).map(|grant| grant.0.to_owned()).collect(),
    }
}

pub fn configure<P: Policy>(slot: &OnceLock<P>, settings: &str) -> Result<Interest, SettingsError> {
    // A trap carries no text, so the panic's message travels through the log.
    std::panic::set_hook(Box::new(|panic| context::log(&panic.to_string())));
    let (policy, interest) = crate::setup::configure(settings)?;
    slot.set(policy).map_err(|_| SettingsError::at("", "the policy is already configured"))?;
    #[cfg(target_arch = "wasm32")]
    plug_heap();
    Ok(interest)
}

/// Every page that a call writes must be restored after it. With the holes that `configure` left
/// in the heap filled, a call's allocations lie together, in room that is there already.
#[cfg(target_arch = "wasm32")]
fn plug_heap() {
    const ROOM: usize = 128 << 10;
    let end = core::arch::wasm32::memory_size::<0>() << 16;
    for size in [ROOM, 8192, 1024, 128, 32, 1] {
        let blocks = std::iter::repeat_with(|| std::hint::black_box(Vec::<u8>::with_capacity(size)));
        blocks.take_while(|block| block.as_ptr().addr() + size <= end).for_each(std::mem::forget);
    }
}

pub fn evaluate<P: Policy>(slot: &OnceLock<P>, call: &RawCall) -> Decision {
    configured(slot).evaluate(&Call::new(call, &Imports))
}

pub fn inspect<P: Inspector>(slot: &OnceLock<P>, call: &RawCall) -> Inspection {
    configured(slot).inspect(&Call::new(call, &Imports), &Json::new(&Reply))
}

fn configured<P>(slot: &OnceLock<P>) -> &P {
    slot.get().expect("the host configures a policy before it calls it")
}

macro_rules! imported_source {
    ($name:ident, $interface:path) => {
        struct $name;

        const _: () = {
            use $interface as interface;

            impl Source for $name {
                fn json(&self) -> String {
                    interface::json()
                }

                fn get(&self, pointer: &str) -> Option<String> {
                    interface::get(pointer)
                }

                fn get_string(&self, pointer: &str) -> Option<String> {
                    interface::get_string(pointer)
                }

                fn walk(&self) -> Texts {
                    interface::walk()
                }

                fn pointer_at(&self, index: u32) -> String {
                    interface::pointer_at(index)
                }
            }
        };
    };
}

imported_source!(Arguments, arguments);
imported_source!(Reply, inspecting::callgate::policy::reply);

pub(crate) struct Imports;

impl Host for Imports {
    fn arguments(&self) -> &dyn Source {
        &Arguments
    }

    fn definition(&self) -> Option<String> {
        context::definition()
    }

    fn skills(&self) -> Vec<String> {
        context::skills()
    }

    fn groups(&self) -> Vec<String> {
        context::groups()
    }

    fn claims(&self) -> String {
        context::claims()
    }

    fn protected(&self) -> Vec<String> {
        context::protected()
    }

    fn readable(&self) -> Vec<String> {
        additions::callgate::policy::gateway::readable()
    }

    fn report(&self, id: &str, text: &str) {
        additions::callgate::policy::findings::report(id, text);
    }

    fn explaining(&self) -> bool {
        context::explaining()
    }

    fn log(&self, message: &str) {
        context::log(message);
    }

    fn count(&self, scope: Scope, key: &str) -> u64 {
        state::get(scope, key)
    }

    fn add(&self, scope: Scope, key: &str, amount: u64, limit: Option<u64>, ms: u64) -> bool {
        state::add(scope, key, amount, limit, ms)
    }

    fn labels(&self) -> Vec<Label> {
        tool::labels()
    }

    fn origin_of(&self, kind: AddressKind, address: &str) -> Option<Origin> {
        provenance::origin_of(kind, address)
    }

    fn private_passage(&self, text: &str, recipient: Option<(AddressKind, &str)>) -> Option<Origin> {
        provenance::private_passage(text, recipient.as_ref().map(|(kind, address)| (kind, *address)))
    }

    fn untrusted_read(&self) -> Option<Origin> {
        provenance::untrusted_read()
    }

    fn name_if_approved(&self, kind: AddressKind, address: &str) {
        provenance::name_if_approved(kind, address);
    }
}
