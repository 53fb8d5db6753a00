//! The things that an entry can say of a tool.

use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};

/// One of an entry's lists. Its key is the name in kebab case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(field_identifier, rename_all = "kebab-case")]
pub enum Fact {
    /// The commands that start it, which make it an agent.
    Commands,
    /// The hosts of an agent's models. In any other entry, those of agents that have no entry.
    Models,
    /// The other hosts that an agent needs, such as those for signing in.
    Hosts,
    /// What an agent may change and run.
    State,
    /// Where an agent's own program is.
    Installation,
    /// Settings that only this agent reads.
    OwnSettings,
    /// What in an agent's state names programs that its next session starts.
    OwnHooks,
    /// An agent's credentials.
    Logins,

    /// The hosts that serve its public packages.
    Registry,
    /// Folders of programs, which every run may read and run.
    Toolchains,
    /// Settings, which every run may read.
    Settings,
    /// Package caches, which a run may change.
    Caches,
    /// The names that it looks for in every folder above the one that it works in.
    ProjectFiles,

    /// A project's secret variables.
    Dotenv,
    /// SSH keys and settings.
    SshKeys,
    /// Credentials for clouds and clusters.
    CloudCredentials,
    /// Keyrings and password stores.
    Keyrings,
    /// Browsers' cookies and passwords.
    BrowserProfiles,
    /// Tokens for a registry or a forge.
    RegistryTokens,
    /// Private keys by name. Presets leave them readable, since test suites bring their own.
    PrivateKeys,
    /// The programs that read this entry's credentials in ordinary work.
    Readers,
    /// Files among this entry's that raise no finding, such as public keys.
    Harmless,

    /// What a shell runs as it starts.
    ShellStartup,
    /// Services, programs, and settings that name programs, in the home.
    Autostart,
    /// Agents' settings that can name hooks and servers.
    AgentSettings,
    /// Editors' settings that can name programs.
    EditorTasks,
    /// A repository's hooks and config, which presets guard with rules of their own.
    Repository,
    /// Programs that make or copy a repository, and write its config in place.
    RepositoryCopiers,
    /// What CI runs. Presets leave it writable, since editing it is ordinary work.
    Pipelines,
    /// What the system runs. No preset that confines a run lets it write there.
    SystemJobs,

    /// Sockets of services that start programs outside the run.
    EscapeSockets,
    /// Sockets that may act for the user. `full-access` leaves them open, but `learn` doesn't.
    SensitiveSockets,

    /// The commands that publish a package when given one of [`Self::PublishWords`].
    Publishers,
    /// The commands that push an image when given one of [`Self::PublishWords`].
    ImagePushers,
    /// The arguments that make this entry's commands publish.
    PublishWords,
    /// The publishers for which `--dry-run` sends nothing.
    DryRuns,

    /// Folders of installed packages, wherever they are.
    Packages,
    /// Other folders that it can make again, wherever they are.
    Generated,
    /// Folders that it can make again, but only in a workspace.
    Outputs,
    /// How it begins the names of temporary files, where no separator shows it.
    TemporaryStems,
    /// Commands that install packages and run their scripts, up to any `.` or `-` in the name.
    Installers,
    /// Programs that save what they fetch.
    Downloaders,
    /// Programs that write other programs, without any target or version in their names.
    Compilers,
    /// Programs that run this entry's [`Self::Scripts`] by reading them.
    Interpreters,
    /// The extensions of its scripts. An empty one stands for none.
    Scripts,

    /// Lines for `cerco policy test`, which are judged with this entry's preset.
    Cases,
}

/// What the items of a list are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shape {
    Host,
    Place,
    Text,
}

impl Fact {
    /// The kinds of credentials.
    pub const CREDENTIALS: [Self; 8] = {
        use Fact::*;
        [
            Logins,
            Dotenv,
            SshKeys,
            CloudCredentials,
            Keyrings,
            BrowserProfiles,
            RegistryTokens,
            PrivateKeys,
        ]
    };

    /// The kinds of files that something outside the run later executes or obeys.
    pub const RUNS_LATER: [Self; 8] = {
        use Fact::*;
        [
            OwnHooks,
            ShellStartup,
            Autostart,
            AgentSettings,
            EditorTasks,
            Repository,
            Pipelines,
            SystemJobs,
        ]
    };

    /// The kinds of sockets through which a run could act outside the guard.
    pub const SOCKETS: [Self; 2] = [Self::EscapeSockets, Self::SensitiveSockets];

    /// The fact with this key.
    pub fn from_key(key: &str) -> Option<Self> {
        Self::deserialize(StrDeserializer::<Error>::new(key)).ok()
    }

    /// Whether its items are host names.
    pub fn names_hosts(self) -> bool {
        self.shape() == Shape::Host
    }

    pub(crate) fn shape(self) -> Shape {
        use Fact::*;
        match self {
            Models | Hosts | Registry => Shape::Host,
            Commands | Publishers | ImagePushers | PublishWords | DryRuns | Packages
            | Generated | Outputs | TemporaryStems | Installers | Compilers | RepositoryCopiers
            | Scripts | Cases => Shape::Text,
            _ => Shape::Place,
        }
    }

    /// The fact without which an entry's list of this one would have no effect.
    pub(crate) fn needs(self) -> Option<Self> {
        use Fact::*;
        match self {
            Hosts | State | Installation | OwnSettings | OwnHooks | Logins => Some(Commands),
            Publishers | ImagePushers => Some(PublishWords),
            Interpreters => Some(Scripts),
            _ => None,
        }
    }
}
