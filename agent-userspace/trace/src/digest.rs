//! The summary that is stored beside a run's rows. What it says is up to whoever implements it.

use cerco_core::Action;

use crate::{About, Detail, Event, Result, Severity};

/// A run's aggregates, kept up row by row so that no reader has to scan the run.
pub trait Digest: Send {
    /// How many events it has been given, and how many images.
    fn covers(&self) -> (u64, u64);

    /// Takes the next event, which came `offset` nanoseconds after the run began.
    fn add_event(&mut self, event: &Event, offset: i64, run: &About);

    /// Takes the next image.
    fn add_image(&mut self, image: &Image, run: &About);

    /// The lineage of a process that had the lineage `before`, once it runs `program`.
    fn lineage(&self, before: Lineage, program: &str, arguments: &[String], run: &About)
    -> Lineage;

    /// Whether a program tries this by itself, and carries on when it is denied.
    fn is_optional(&self, attempt: &Attempt<'_>, run: &About) -> bool;

    /// The model's own command, if the agent wraps one in this way.
    fn chosen_command(&self, program: &str, arguments: &[String], run: &About) -> Option<String>;

    /// Whether an agent does this only when its model has called a tool.
    fn needs_a_call(&self, attempt: &Attempt<'_>, run: &About) -> bool;

    /// The severity for the run's totals.
    fn worst_finding(&self) -> Option<Severity>;

    /// The form in which it is stored.
    fn text(&self) -> Result<String>;
}

/// Makes a digest from its stored [text](Digest::text), or an empty one.
pub type Summarizer = fn(Option<&str>) -> Result<Box<dyn Digest>>;

/// An operation, before it is stored.
pub struct Attempt<'a> {
    pub action: Action,
    /// As it is stored.
    pub resource: &'a str,
    pub detail: Option<&'a Detail>,
    pub program: &'a str,
    pub lineage: Lineage,
}

/// What a process runs, from one `exec` to the next.
#[derive(Default)]
pub struct Image {
    /// Its place among the run's images, from 1.
    pub number: u64,
    pub process: u64,
    /// The last event before it.
    pub after_seq: u64,
    pub program: String,
    pub arguments: Vec<String>,
    pub folder: String,
    /// How many programs lie between the run's command and this one.
    pub depth: u32,
    pub lineage: Lineage,
    /// Whether the process ran its parent's program until then.
    pub first_exec: bool,
}

/// How a process stands to the run's agent, and to the installing of packages. Children inherit it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Lineage {
    #[default]
    Ordinary,
    /// A package manager that is installing, or a helper of one.
    Installer,
    /// Code that came with a package, or what it started.
    InstallScript,
    /// The agent, or a helper that it started for its own ends.
    Agent,
    /// The shell with a command that the agent's model chose.
    Chosen,
}

impl Lineage {
    pub(crate) fn from_number(number: i64) -> Self {
        match number {
            1 => Self::Installer,
            2 => Self::InstallScript,
            3 => Self::Agent,
            4 => Self::Chosen,
            _ => Self::Ordinary,
        }
    }
}
