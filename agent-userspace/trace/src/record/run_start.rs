//! The description of a new run, before it is redacted.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::redact::Redactor;
use crate::limit::LONGEST_LINE;
use crate::{About, Limit, Mode, escape};

/// What a recorder is told of a new run.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RunStart {
    /// From [`new_run_id`](crate::new_run_id).
    pub id: String,
    pub name: Option<String>,
    pub command: Vec<OsString>,
    pub workspace: OsString,
    pub home: OsString,
    pub agent: String,
    pub user: String,
    pub uid: u32,
    pub backend: String,
    pub audit: bool,
    /// Whether cerco joins a workload that it didn't start.
    pub attached: bool,
    /// Values that must appear nowhere in the trace.
    pub secrets: Vec<Vec<u8>>,
    pub limit: Limit,
    /// Whether to leave out the text of prompts and of tools' arguments.
    pub omits_text: bool,
}

impl RunStart {
    pub(super) fn about(self, redactor: &Redactor) -> About {
        let text = |bytes: &[u8]| redactor.text(bytes.to_vec());
        let system = rustix::system::uname();
        About {
            id: text(self.id.as_bytes()),
            name: self.name.map(|name| text(name.as_bytes())),
            command: redactor
                .words(self.command.into_iter().map(OsString::into_vec).collect(), LONGEST_LINE),
            workspace: text(self.workspace.as_bytes()),
            home: text(self.home.as_bytes()),
            agent: text(self.agent.as_bytes()),
            user: text(self.user.as_bytes()),
            uid: self.uid,
            host: escape(system.nodename().to_bytes()).into_owned(),
            kernel: escape(system.release().to_bytes()).into_owned(),
            backend: text(self.backend.as_bytes()),
            mode: if self.audit { Mode::Audit } else { Mode::Enforce },
            attached: self.attached,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            started: Timestamp::now(),
        }
    }
}
