//! Holds a run to its budget, and all runs to the day's.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use cerco_model::{Budget, Spent};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::lock;

/// Under a budget, how many of a run's requests may be in flight. From [`WARNING`] on it is one.
const IN_FLIGHT: u32 = 8;
const WARNING: f64 = 0.8;

/// What the proxy can't do itself, since it can open no file.
pub trait Accounts: Send + Sync {
    /// Adds to what all the user's runs have spent today, and gives the sum.
    fn spend(&self, more: Spent) -> anyhow::Result<Spent>;

    /// Saves the run's files as they are before this prompt, or else if a call has changed any.
    fn checkpoint(&self, prompt: Option<u64>);
}

/// A request's place among those in flight.
pub(crate) type Share = Option<OwnedSemaphorePermit>;

struct Limit {
    budget: Option<Budget>,
    name: &'static str,
    has_warned: AtomicBool,
}

pub(crate) struct Meter {
    limits: [Limit; 2],
    spent: Mutex<Spent>,
    /// What couldn't be added to the day's sum yet.
    unsaved: Mutex<Spent>,
    in_flight: Arc<Semaphore>,
    pub(crate) accounts: OnceLock<Arc<dyn Accounts>>,
}

impl Meter {
    pub(crate) fn new(budget: Option<Budget>, daily: Option<Budget>) -> Self {
        let limits = [(budget, "this run's budget"), (daily, "the daily budget")];
        Self {
            limits: limits.map(|(budget, name)| Limit { budget, name, has_warned: false.into() }),
            spent: Mutex::default(),
            unsaved: Mutex::default(),
            in_flight: Semaphore::new(IN_FLIGHT as usize).into(),
            accounts: OnceLock::new(),
        }
    }

    /// Whether a request must have a known price.
    pub(crate) fn counts_dollars(&self) -> bool {
        self.limits.iter().any(|limit| matches!(limit.budget, Some(Budget::Cost(_))))
    }

    /// Waits until a request may go, or says why it may not.
    pub(crate) async fn admit(&self) -> Result<Share, String> {
        if self.limits.iter().all(|limit| limit.budget.is_none()) {
            return Ok(None);
        }
        let mut wanted = 1;
        loop {
            let share = self.in_flight.clone().acquire_many_owned(wanted).await.ok();
            let mut most = 0.0_f64;
            for (limit, budget, spent) in self.standing(Spent::default())? {
                if budget.share(spent) >= 1.0 {
                    let (name, used) = (limit.name, budget.measure(spent));
                    return Err(format!(
                        "{name} of {budget} is spent ({used} so far), so this request was not sent"
                    ));
                }
                most = most.max(budget.share(spent));
            }
            if most < WARNING || wanted == IN_FLIGHT {
                return Ok(share);
            }
            wanted = IN_FLIGHT;
        }
    }

    /// Counts a turn. Gives a warning for each budget that it has brought near its end.
    pub(crate) fn charge(&self, cost: Spent) -> Vec<String> {
        *lock(&self.spent) += cost;
        let near =
            self.standing(cost).unwrap_or_default().into_iter().filter(|(limit, budget, spent)| {
                budget.share(*spent) >= WARNING && !limit.has_warned.swap(true, Ordering::Relaxed)
            });
        let warning = |(limit, budget, spent): (&Limit, Budget, Spent)| {
            let percent = (100.0 * budget.share(spent)) as u64;
            format!("{percent}% of {} of {budget} is spent ({})", limit.name, budget.measure(spent))
        };
        near.map(warning).collect()
    }

    /// Adds `cost` to the day's sum, and gives each budget with what counts against it.
    fn standing(&self, cost: Spent) -> Result<Vec<(&Limit, Budget, Spent)>, String> {
        let mut unsaved = lock(&self.unsaved);
        *unsaved += cost;
        let is_daily = self.limits[1].budget.is_some();
        let accounts = self.accounts.get().filter(|_| is_daily || *unsaved != Spent::default());
        let today = match accounts.map(|accounts| accounts.spend(*unsaved)) {
            Some(Ok(today)) => {
                *unsaved = Spent::default();
                today
            }
            Some(Err(error)) if is_daily => {
                return Err(format!("the daily budget can't be kept: {error:#}"));
            }
            None if is_daily => return Err("the daily budget can't be kept in this run".into()),
            _ => Spent::default(),
        };
        let limits = self.limits.iter().zip([*lock(&self.spent), today]);
        Ok(limits.filter_map(|(limit, spent)| Some((limit, limit.budget?, spent))).collect())
    }
}
