//! A recorder that reads the key and programs itself, for tests and benchmarks.

use cerco_trace::{
    Key, Location, Parts, Recorder, Result, RunStart, Store, Summarizer, open_program,
};

pub(crate) fn parts(location: &Location, summarizer: Summarizer) -> Parts {
    let location = location.clone();
    Parts { summarizer, open_program: Box::new(move |path| open_program(&location, &[], path)) }
}

pub(crate) fn start(
    location: &Location,
    run: RunStart,
    summarizer: Summarizer,
) -> Result<Recorder> {
    let store = Store::open(location, Box::new(Key::load(&location.state)?))?;
    Recorder::start(store, run, parts(location, summarizer))
}
