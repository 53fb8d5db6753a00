//! Checks that a trace is as its recorders left it. `docs/evidence.md` says what that proves.

mod check;
mod file;
mod runs;

use self::check::damage;
pub use self::check::{Check, Integrity, KeyOwner, RunCheck, Verification};
use self::runs::Ledger;
use crate::store::ledger;
use crate::{Error, Location, PublicKey, Result, Status, Trace};

impl Trace {
    /// The key that the trace says it was signed with.
    pub fn key(&self) -> Result<PublicKey> {
        Ok(ledger::anchor(&self.connection)?.key)
    }

    /// This host's key, if the trace at `location` is one of this host's by its place or its key.
    pub fn host_key(&self, location: &Location) -> Option<PublicKey> {
        PublicKey::of_host(&location.state)
            .filter(|&key| location.is_local() || self.key().ok() == Some(key))
    }

    /// Verifies the trace, calling `progress` with the events checked so far and their total.
    ///
    /// Tampering is a result, not an error.
    pub fn verify(
        &self,
        check: &Check,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<Verification> {
        let snapshot = self.connection.unchecked_transaction()?;
        let mut result =
            Verification { key_pinned: check.key.is_some(), ..Verification::default() };
        result.problem =
            self.verify_into(&mut result, check, progress).err().map(damage).transpose()?;
        drop(snapshot);
        // A run that ended meanwhile has no seal in the snapshot, and no supervisor now.
        for run in result.runs.iter_mut().filter(|run| run.integrity == Integrity::Interrupted) {
            if self
                .run(&run.run)
                .is_ok_and(|now| now.status != Status::Interrupted && !now.awaits_room())
            {
                run.integrity = Integrity::Running;
            }
        }
        result.intact = result.first_problem().is_none();
        Ok(result)
    }

    fn verify_into(
        &self,
        result: &mut Verification,
        check: &Check,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<()> {
        file::check_schema(self)?;
        let key = *result.key.insert(self.key()?);
        if check.key.is_some_and(|pinned| pinned != key) {
            return Err(Error::Damaged("it is signed with another key than the pinned one".into()));
        }
        let ledger = Ledger::read(self, key, check.earlier_state.as_deref())?;
        result.state = Some(ledger.state.clone());
        result.runs = ledger.check_runs(self, check, progress)?;
        file::check_no_strays(self, &ledger)?;
        file::check_structure(self)
    }
}
