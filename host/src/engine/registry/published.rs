//! The registry that is being served. Anyone may ask for a new one, and only the [`Publisher`] makes it.

use super::Registry;
use crate::state::store::State;
use arc_swap::ArcSwap;
use std::sync::Arc;
use tokio::sync::watch;

pub struct Published {
    current: ArcSwap<Registry>,
    /// How many refreshes have been asked for.
    asked: watch::Sender<u64>,
    /// How many of them the current registry answers.
    answered: watch::Receiver<u64>,
}

/// There is one for each [`Published`], and the reconciler has it.
pub struct Publisher {
    published: Arc<Published>,
    asked: watch::Receiver<u64>,
    answered: watch::Sender<u64>,
}

impl Published {
    pub fn new(first: Registry) -> (Arc<Self>, Publisher) {
        let (ask, asked) = watch::channel(0);
        let (answer, answered) = watch::channel(0);
        let published = Arc::new(Self { current: ArcSwap::from_pointee(first), asked: ask, answered });
        (Arc::clone(&published), Publisher { published, asked, answered: answer })
    }

    pub fn get(&self) -> Arc<Registry> {
        self.current.load_full()
    }

    /// Returns once the registry shows all that was committed before, or the reconciler has ended.
    pub async fn refresh(&self) {
        let mut ticket = 0;
        self.asked.send_modify(|asked| {
            *asked += 1;
            ticket = *asked;
        });
        let _ = self.answered.clone().wait_for(|answered| *answered >= ticket).await;
    }

    /// Refreshes, unless it shows these records already.
    pub async fn catch_up_with(&self, stored: &State) {
        if !self.get().shows(stored) {
            self.refresh().await;
        }
    }

    /// Tells of each registry that is published from now on.
    pub fn changes(&self) -> Changes {
        let mut answered = self.answered.clone();
        answered.mark_unchanged();
        Changes(answered)
    }
}

pub struct Changes(watch::Receiver<u64>);

impl Changes {
    pub async fn changed(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

impl Publisher {
    pub async fn refresh_wanted(&mut self) {
        let _ = self.asked.changed().await;
    }

    /// `build` gets the current registry, and must read the store only after it is called.
    pub fn publish(&mut self, build: impl FnOnce(&Registry) -> Registry) {
        let asked = *self.asked.borrow_and_update();
        let next = build(&self.published.get());
        self.published.current.store(Arc::new(next));
        self.answered.send_replace(asked);
    }
}
