//! Reading a whole run, with news of how far that is.

use cerco_trace::{Event, Filter, Run, Trace};

use crate::Result;

/// Called now and then with the number of events read since the last call. Returning `false`
/// ends the work early.
pub type Progress<'a> = &'a mut dyn FnMut(u64) -> bool;

/// Calls `visit` with each event of a run. False if `progress` ended it early.
pub(crate) fn each_event(
    trace: &Trace,
    run: &Run,
    progress: Progress<'_>,
    mut visit: impl FnMut(Event) -> Result<()>,
) -> Result<bool> {
    const STEP: u64 = 1024;
    for event in trace.events(run, &Filter::default()) {
        let event = event?;
        let seq = event.seq;
        visit(event)?;
        if seq.is_multiple_of(STEP) && !progress(STEP) {
            return Ok(false);
        }
    }
    Ok(true)
}
