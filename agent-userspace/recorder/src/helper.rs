//! The helper, as the recorder sees it.

use std::io;
use std::path::Path;
use std::sync::Arc;

use cerco_linux::Channel;
use cerco_trace::{Error, Parts, PublicKey, Signer};
use serde::de::DeserializeOwned;

use crate::protocol::ToHelper;

#[derive(Clone)]
pub(crate) struct Helper {
    pub(crate) channel: Arc<Channel>,
    pub(crate) key: PublicKey,
}

impl Helper {
    pub(crate) fn ask<T: DeserializeOwned>(&self, request: ToHelper) -> cerco_trace::Result<T> {
        self.channel.ask(&request).map_err(|error| Error::Signer(io::Error::other(error)))
    }
}

impl Signer for Helper {
    fn public(&self) -> PublicKey {
        self.key
    }

    fn sign(&self, message: &[u8]) -> cerco_trace::Result<Vec<u8>> {
        self.ask(ToHelper::Sign(message.to_vec()))
    }
}

/// Programs are opened on a channel of their own, since a filesystem can keep that waiting.
pub(crate) fn parts(programs: Channel) -> Parts {
    let open = move |path: &Path| {
        let ((), mut file) = programs.call(&ToHelper::OpenProgram(path.into()), &[]).ok()?;
        file.0.pop().map(Into::into)
    };
    Parts { summarizer: cerco_review::summarizer(), open_program: Box::new(open) }
}
