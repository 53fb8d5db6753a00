//! The things that an entry can say of a tool.

use serde::de::value::{Error, StrDeserializer};
use serde::{Deserialize, Serialize};

/// One of an entry's lists. Its key is the name in kebab case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fact {
    /// The commands that start it, which make it an agent.
    Commands,
    /// The hosts of an agent's models. In any other entry, those of agents that have no entry.
    Models,
    /// The other hosts that an agent needs, such as those for signing in.
    Hosts,
    /// What an agent may change and run, in the private home. The first is its main folder.
    State,
    /// Where an agent's own program is, and the plugins and skills that the user gave it.
    Installation,
    /// The same for files directly in a folder. A `*` stands for no `/` here.
    OwnScripts,
    /// The folders that it may list, without what is in them.
    Listed,
    /// Settings that this agent reads when it has no private home.
    OwnSettings,
    /// What in an agent's state names programs that its next session starts.
    OwnHooks,
    /// An agent's credentials.
    Logins,
    /// Its API keys: their names, their hosts, and the names of settings that give it another host.
    Keys,
    /// What its login file holds of OAuth: a field's meaning, and a JSON pointer to it.
    LoginFields,
    /// The host and path that give it tokens, and the field of an answer that holds a new API key.
    TokenEndpoints,
    /// Its conversations, as JSON lines, which are exchanged with the private home.
    Transcripts,
    /// What in a transcript is obeyed rather than read: a field, or `type=KIND` for a whole line.
    TranscriptSettings,
    /// A file of JSON lines with the prompts of every project, and the field that names the project.
    PromptHistory,
    /// The tables in its settings that have an entry for each project's path.
    ProjectTables,

    /// `NAME=PLACE`: the variables that lead it to the private home. `NAME+=` adds an option.
    Variables,
    /// `NAME=VALUE`: variables that a run gets unless the user has set them. An agent's are for its own runs.
    Constants,
    /// What its `variables` wait for: a name in the workspace, or a place that the user has moved.
    OnlyWith,
    /// A file in the private home, and what cerco adds to it at each start.
    Additions,
    /// A project's closed settings, those in the private home that take what is added, and its keys.
    Diverted,
    /// Settings that are copied to the private home, and merged when both sides have changed.
    Seeded,
    /// The same for files that also hold tokens, which become placeholders.
    MixedSettings,
    /// A file among `settings` that is closed while it holds a credential, and the variable that
    /// then leads to a copy with placeholders.
    SometimesMixed,
    /// What never changes once it is written, so that a link in the private home can stand for it.
    Linked,
    /// What it changes in place, and so is copied once all the links are there.
    Copied,
    /// Folders in which each entry that the catalog doesn't know is linked.
    Mirrored,
    /// The file that it locks before it uses its cache.
    CacheLocks,
    /// A cache, and the commands and project files that show it in use. A file after `!` shows it isn't.
    CacheUsers,
    /// A project's file that names packages by digest, and the folder that holds them by digest.
    LockFiles,
    /// A folder of unpacked packages, each of which is linked when a copied file names it.
    NamedPackages,
    /// A cache, and the file in which a project notes where that is.
    CacheNotes,
    /// A file of settings, the one in it that names trusted certificates, and the variable for that.
    Authorities,
    /// What it leaves in a temporary folder, and nobody would miss.
    Leftovers,

    /// The hosts that serve its public packages.
    Registry,
    /// Folders of programs, which every run may read and run.
    Toolchains,
    /// Settings, which every run may read.
    Settings,
    /// Package caches. A run reads the user's, and changes those in the private home.
    Caches,
    /// A place or a key, and the variable, or the file and setting, that moves it or adds to it.
    Follows,
    /// Names beside a `bin` folder which show that the whole folder above is one installation.
    InstallationSigns,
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
    /// The names in a project that its sandbox makes to mount over, and removes again.
    MountPoints,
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
    /// Folders that no snapshot saves, and a file, named from inside one, that shows it is the tool's.
    Rebuilt,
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

    /// What it tries and does without: an action, a host or a place, and perhaps a condition.
    Attempts,
    /// The scripts in which an agent has a shell run its model's command, which `{}` stands for.
    ShellCalls,
    /// How messages begin that it writes in the person's place. `*` is any in a request without tools.
    NotPrompts,
    /// What it writes in a project for itself, with no tool call.
    Unasked,
    /// The requests to its model's hosts that cost nothing, as a host and path with any `*`.
    FreeRequests,
    /// The hosts, or the beginnings of tokens, that are paid for by subscription.
    Subscriptions,
    /// The files that name its MCP servers.
    McpSettings,
    /// What it puts before the name of an MCP server's tool, with `{}` for the server.
    McpPrefix,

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
            Keys | LoginFields | TokenEndpoints | TranscriptSettings | ProjectTables
            | SometimesMixed | Variables | CacheUsers | CacheNotes | Authorities | LockFiles
            | Rebuilt | Leftovers => Shape::Text,
            Attempts | Constants | Diverted | ShellCalls | Additions | Follows
            | InstallationSigns => Shape::Text,
            NotPrompts | FreeRequests | Subscriptions | McpPrefix => Shape::Text,
            _ => Shape::Place,
        }
    }

    /// The fact without which an entry's list of this one would have no effect.
    pub(crate) fn needs(self) -> Option<Self> {
        use Fact::*;
        match self {
            Hosts | State | Installation | OwnSettings | OwnHooks | Logins => Some(Commands),
            OwnScripts | Listed | Keys | Transcripts | PromptHistory | ShellCalls => Some(Commands),
            LoginFields => Some(Logins),
            McpSettings => Some(McpPrefix),
            TokenEndpoints => Some(LoginFields),
            TranscriptSettings => Some(Transcripts),
            CacheLocks | LockFiles | OnlyWith | Additions => Some(Variables),
            Publishers | ImagePushers => Some(PublishWords),
            Interpreters => Some(Scripts),
            _ => None,
        }
    }
}
