//! The options of `cerco run` about snapshots and dry runs.

use std::io::IsTerminal;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::Result;
use cerco_helper::Helper;
use cerco_linux::User;
use cerco_project::quantities::parse_size;
use cerco_review::words;
use cerco_supervisor::{Request, Saving};
use cerco_workspace::{DEFAULT_LIMIT, Fork, Store};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::find::identify;
use crate::messages::say;
use crate::trace::DbArgs;

/// A snapshot that is done sooner shows nothing.
const UNNOTICED: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(next_help_heading = "Undo")]
pub(crate) struct SavingArgs {
    /// Give the command its own version of the workspace, to apply or discard afterwards
    #[arg(long)]
    dry_run: bool,
    /// Make a dry run that starts where this run ended
    #[arg(long, value_name = "RUN")]
    from: Option<String>,
    /// Save nothing, so that nothing can be undone
    #[arg(long, conflicts_with_all = ["dry_run", "from", "snapshot_limit"])]
    no_snapshot: bool,
    /// The most to save. The run can't change what doesn't fit [default: 4G]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub(crate) snapshot_limit: Option<u64>,
}

impl SavingArgs {
    /// Enters a dry run's files, if it is one. Call it while there is only one thread.
    pub(crate) fn fork(
        &self,
        user: &User,
        helper: &Helper,
        request: &Request,
        db: &DbArgs,
    ) -> Result<Option<Fork>> {
        let find = |name| {
            identify(&Store::open(&Store::folder_of(user))?, db.find(name), name).map(|it| it.id)
        };
        let from = self.from.as_deref().map(|name| user.does(|| find(name))?).transpose()?;
        let enter = || {
            Fork::enter(
                user,
                &helper.welcome.id,
                &request.selection,
                &request.setting,
                from.as_deref(),
            )
        };
        (self.dry_run || from.is_some()).then(enter).transpose()
    }

    /// Does `prepare`, showing how the first snapshot gets on.
    pub(crate) fn with<T>(
        &self,
        fork: Option<Fork>,
        prepare: impl FnOnce(Option<Saving<'_>>) -> T,
    ) -> T {
        let (began, bar) = (Instant::now(), OnceLock::new());
        let progress = &|done, total| {
            if began.elapsed() > UNNOTICED {
                cerco_linux::signals::end_if_told();
                if total > 0 && (done < total || bar.get().is_some()) {
                    let bar = bar.get_or_init(|| start_bar(total));
                    bar.set_length(total);
                    bar.set_position(done);
                }
            }
        };
        let limit = self.snapshot_limit.unwrap_or(DEFAULT_LIMIT);
        prepare((!self.no_snapshot).then_some(Saving { limit, fork, progress }))
    }
}

fn start_bar(total: u64) -> ProgressBar {
    if !std::io::stderr().is_terminal() && total > 1 << 20 {
        say!(
            "saving {} so that the run can be undone; later runs save only what is new",
            words::size(total)
        );
    }
    let style =
        ProgressStyle::with_template("cerco: saving files for undo {bar:30} {bytes}/{total_bytes}");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(total).with_style(style).with_finish(ProgressFinish::AndClear)
}
