//! Files made from a run.

use std::io::{self, BufWriter, Write};
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::Path;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use cerco_review::report::{Report, Scope};
use cerco_review::{export, learn};
use cerco_trace::Filter;
use futures_util::{StreamExt, stream};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use crate::app::{NamedRun, Visit, Work};
use crate::failure::{Failure, Result};

const LEARN_TIME: Duration = Duration::from_secs(60);
/// A client that takes nothing for this long is dropped.
const STALL_TIME: Duration = Duration::from_secs(30);
const CHUNK: usize = 64 << 10;

type Make = fn(&Visit<'_>, &mut dyn Write) -> Result<()>;

/// Each file's name, what it is, and what writes it.
pub(crate) const FILES: [(&str, &str, Make); 6] = [
    ("learned.cedar", "Learned policy", learned_policy),
    ("report.html", "Report", |visit, out| put(out, &report(visit)?.html())),
    ("report.md", "Report", |visit, out| put(out, &report(visit)?.markdown())),
    ("report.json", "Report", |visit, out| put_json(out, &report(visit)?)),
    ("events.jsonl", "Events", events),
    ("ocsf.jsonl", "Events in OCSF", |Visit { trace, run, .. }, out| {
        Ok(export::ocsf(trace, run, out, &mut |_| true)?)
    }),
];

fn put(out: &mut dyn Write, text: &str) -> Result<()> {
    out.write_all(text.as_bytes()).map_err(Failure::internal)
}

fn put_json(out: &mut dyn Write, value: &impl serde::Serialize) -> Result<()> {
    put(out, &(serde_json::to_string(value).map_err(Failure::internal)? + "\n"))
}

fn learned_policy(Visit { app, trace, run, .. }: &Visit<'_>, out: &mut dyn Write) -> Result<()> {
    let (began, mut in_time) = (Instant::now(), true);
    let learned = learn(trace, std::slice::from_ref(run), &mut |_| {
        in_time = began.elapsed() < LEARN_TIME;
        in_time
    })?;
    if !in_time {
        let command = app.command(&["learn", &run.id]);
        return Err(Failure::unavailable(format!("this run takes too long here; type: {command}")));
    }
    put(out, &learned.policy)
}

fn report(Visit { app, location, trace, run }: &Visit<'_>) -> Result<Report> {
    let scope = Scope { runs: vec![run.id.clone()], ..Scope::default() };
    let mut report = Report::new(trace, scope, trace.host_key(location), &mut |_, _| {})?;
    report.verification.key_owner = report.verification.key.and_then(|it| app.traces.owner_of(it));
    Ok(report)
}

fn events(Visit { trace, run, .. }: &Visit<'_>, out: &mut dyn Write) -> Result<()> {
    trace.events(run, &Filter::default()).try_for_each(|event| put_json(out, &event?))
}

/// Hands what is written to the client, at the client's pace.
struct Pipe(mpsc::Sender<Result<Vec<u8>>>);

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = Handle::current().block_on(self.0.send_timeout(Ok(bytes.to_vec()), STALL_TIME));
        sent.map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) async fn download(
    run: NamedRun,
    Path((_, name)): Path<(String, String)>,
) -> Result<Response> {
    let Some(&(name, _, make)) = FILES.iter().find(|(known, ..)| *known == name) else {
        let names = FILES.map(|(name, ..)| name).join(", ");
        return Err(Failure::not_found(format!("the downloads are {names}")));
    };
    let run = run.pinned().await?;
    let id: String = run.name.chars().filter(char::is_ascii_alphanumeric).collect();
    let (sender, mut receiver) = mpsc::channel(4);
    let pipe = Pipe(sender.clone());
    tokio::spawn(async move {
        let made = run.visit(Work::Long, move |visit| {
            let mut out = BufWriter::with_capacity(CHUNK, pipe);
            make(visit, &mut out)?;
            out.flush().map_err(Failure::internal)
        });
        if let Err(failure) = made.await {
            let _ = sender.send(Err(failure)).await;
        }
    });
    // An early failure gets a status. A late one breaks the connection, so no file looks whole.
    let first = receiver.recv().await.transpose()?;
    let rest = stream::poll_fn(move |context| receiver.poll_recv(context));
    let chunks = stream::iter(first.map(Ok)).chain(rest).map(|it| it.map_err(|why| why.message));
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename=\"cerco-{id}-{name}\"")),
    ];
    Ok((headers, Body::from_stream(chunks)).into_response())
}
