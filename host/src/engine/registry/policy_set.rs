//! Policies that judge together, and their triggers joined for each tool.

use super::Policy;
use callgate_core::triggers::Screen;
use parking_lot::RwLock;
use std::collections::HashMap;
use std::sync::Arc;

/// Callers choose the names of unregistered tools, so past this weight all screens are forgotten.
const MOST_WEIGHT: usize = 400_000;

#[derive(Default)]
pub struct PolicySet {
    policies: Vec<Arc<Policy>>,
    /// Whether any of them asks the ledger. It is not kept for nobody.
    pub keeps_ledger: bool,
    screens: RwLock<Screens>,
}

#[derive(Default)]
struct Screens {
    by_tool: HashMap<Arc<str>, Arc<Screen>>,
    weight: usize,
}

impl PolicySet {
    pub fn is_of(&self, policies: &[Arc<Policy>]) -> bool {
        self.policies.iter().map(Arc::as_ptr).eq(policies.iter().map(Arc::as_ptr))
    }

    /// Its policies stand in the order of this set's.
    pub fn screen(&self, tool: &Arc<str>) -> Arc<Screen> {
        if let Some(known) = self.screens.read().by_tool.get(tool) {
            return Arc::clone(known);
        }
        let screen = Arc::new(Screen::new(self.policies.iter().map(|policy| {
            let name = policy.may_judge(tool).then(|| policy.name_for(tool));
            (Arc::clone(&policy.guest.described.triggers), name)
        })));
        let mut screens = self.screens.write();
        if screens.weight > MOST_WEIGHT {
            *screens = Screens::default();
        }
        screens.weight += screen.weight() + tool.len();
        screens.by_tool.insert(Arc::clone(tool), Arc::clone(&screen));
        screen
    }
}

impl From<Vec<Arc<Policy>>> for PolicySet {
    fn from(policies: Vec<Arc<Policy>>) -> Self {
        Self {
            keeps_ledger: policies.iter().any(|policy| policy.guest.asks_ledger()),
            policies,
            screens: RwLock::default(),
        }
    }
}

impl std::ops::Deref for PolicySet {
    type Target = [Arc<Policy>];

    fn deref(&self) -> &Self::Target {
        &self.policies
    }
}
