//! What a word is to its command, going by the words before it.

use std::mem;

use super::bytes::{is_among, until};
use super::names::{self, Place, Values, is_name};
use super::shell::Word;

/// What stands between `Authorization:` and the credential.
pub(super) const SCHEMES: [&str; 7] =
    ["bearer", "basic", "token", "bot", "apikey", "key", "negotiate"];

const CODE_FLAGS: [&str; 7] =
    ["--command", "--cmd", "--eval", "--exec", "--run", "--split-string", "--shell"];

#[rustfmt::skip]
const ASSIGNMENT_FLAGS: [&str; 13] = [
    "-e", "--env", "--build-arg", "--set", "--set-string", "-var", "--var", "--from-literal", "-d",
    "--data", "--data-urlencode", "-F", "--form",
];

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Role {
    #[default]
    Plain,
    /// The value of a flag, such as `--token`.
    Value(Values),
    /// The value after `token:` or `token =`, which may have a list's punctuation after it.
    Field(Values),
    /// `NAME:PASSWORD`
    Login,
    /// `NAME=VALUE`, where the value may have blanks.
    Assignment,
    Header,
    /// It belongs to a shell's `-o`.
    ShellOption,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Reading {
    pub(super) role: Role,
    /// Where the part with that role begins: after the flag, if both are in one word.
    pub(super) from: usize,
    /// Whether the word will be split and run.
    pub(super) script: bool,
}

impl Reading {
    pub(super) fn script(script: bool) -> Self {
        Self { script, ..Self::default() }
    }
}

/// What is particular to some programs' arguments.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Tool {
    #[default]
    Other,
    Shell,
    Interpreter,
    /// It runs all its arguments as a script.
    Evaluator,
    /// It takes variables.
    Environment,
    Curl,
    /// Its `login` takes a password after `-p`.
    Registry,
    /// Its `-u` takes no password.
    NoLogin,
    /// It takes a password after this letter, in the same word or the next.
    Password(u8),
    /// The same, but only in the same word.
    JoinedPassword(u8),
    /// A statement or a `.netrc` entry, in which the word `password` comes before one.
    Account,
}

impl Tool {
    fn named(name: &[u8]) -> Option<Self> {
        Some(
            match str::from_utf8(name).ok()?.trim_end_matches(|it| matches!(it, '0'..='9' | '.')) {
                "sh" | "bash" | "dash" | "zsh" | "ksh" | "ash" | "fish" | "su" => Self::Shell,
                "python" | "node" | "perl" | "ruby" | "php" | "bun" | "lua" => Self::Interpreter,
                "eval" | "ssh" | "watch" | "trap" | "alias" | "tmux" | "parallel" | "awk" => {
                    Self::Evaluator
                }
                "env" | "export" | "declare" | "local" | "readonly" | "sudo" | "make" => {
                    Self::Environment
                }
                "curl" => Self::Curl,
                "docker" | "podman" | "nerdctl" | "buildah" | "skopeo" | "helm" | "oras"
                | "crane" | "az" | "oc" | "cf" => Self::Registry,
                "git" | "rsync" | "date" => Self::NoLogin,
                "mysql" | "mysqldump" | "mysqladmin" | "mariadb" | "mariadb-dump" | "7z" => {
                    Self::JoinedPassword(b'p')
                }
                "sshpass" | "mongo" | "mongosh" | "mongodump" | "mongorestore" | "twine" => {
                    Self::Password(b'p')
                }
                "sqlcmd" | "zip" | "unzip" | "mosquitto_pub" | "mosquitto_sub" => {
                    Self::Password(b'P')
                }
                "redis-cli" | "valkey-cli" => Self::Password(b'a'),
                "ldapsearch" | "ldapadd" | "ldapmodify" => Self::Password(b'w'),
                "ssh-keygen" => Self::Password(b'N'),
                "machine" | "ALTER" | "alter" | "CREATE" => Self::Account,
                _ => return None,
            },
        )
    }
}

/// A simple command, so far.
#[derive(Default)]
pub(super) struct Command {
    /// The last one named, since commands wrap each other.
    tool: Tool,
    expected: Role,
    /// Whether all further words are a script, or the next, or the next that is no flag.
    evaluates: bool,
    script_next: bool,
    script_due: bool,
    /// Whether the last word ended in the name of a credential.
    named: Option<Values>,
    /// Whether the next word that is no flag names a setting, as after `config set`.
    sets: bool,
    /// Whether it sets a credential, as `gh secret set` does.
    sets_credential: bool,
}

impl Command {
    pub(super) fn expect_nothing(&mut self) {
        (self.expected, self.named) = (Role::Plain, None);
    }

    pub(super) fn runs_code(&self) -> bool {
        self.evaluates || matches!(self.tool, Tool::Shell | Tool::Interpreter)
    }

    pub(super) fn read(&mut self, word: &Word<'_>) -> Reading {
        // The first of a list, in code that starts a program.
        let skipped = usize::from(word.text.starts_with(b"[") && !word.is_quoted(0));
        let text = &word.text[skipped..];
        let (role, named) = (mem::take(&mut self.expected), self.named.take());
        let is_due = self.script_due && !text.starts_with(b"-") && role != Role::ShellOption;
        self.script_due &= !is_due;
        let script = mem::take(&mut self.script_next) || is_due || self.evaluates;
        let mut reading = Reading { role, from: 0, script };
        match role {
            Role::Field(_) if is_among(text, &SCHEMES) => {
                (self.expected, reading.role) = (Role::Field(Values::All), Role::Plain);
            }
            Role::Value(_) | Role::Field(_) | Role::Login if !is_flag(text) => {}
            _ if text.starts_with(b"-") => {
                reading = self.flag(text);
                (reading.from, reading.script) = (reading.from + skipped, reading.script || script);
            }
            _ => {
                if self.tool == Tool::Environment {
                    reading.role = Role::Assignment;
                }
                self.operand(word, text, named);
            }
        }
        if self.expected == Role::Plain && !matches!(reading.role, Role::Value(_) | Role::Field(_))
        {
            self.label(word);
        }
        reading
    }

    fn flag(&mut self, text: &[u8]) -> Reading {
        let name = &text[..until(text, 0, |byte| byte == b'=')];
        let letters = &text[1..until(text, 1, |byte| !byte.is_ascii_alphabetic())];
        let is_short = letters.len() + 1 == text.len();
        let is = |flags: &[&str]| flags.iter().any(|flag| flag.as_bytes() == name);
        let takes_login = !matches!(self.tool, Tool::Registry | Tool::NoLogin);
        let curl_letter = letters.iter().position(|letter| !b"sSfLkvigG".contains(letter));
        let (role, from) = match (self.tool, letters) {
            (Tool::Shell, [.., b'o' | b'O']) if is_short => {
                self.script_due |= letters.contains(&b'c');
                (Role::ShellOption, text.len())
            }
            (Tool::Shell, _) if is_short && letters.contains(&b'c') => {
                self.script_due = true;
                return Reading::default();
            }
            (_, b"c")
            | (Tool::Environment, b"S")
            | (Tool::Interpreter, [.., b'c' | b'e' | b'E' | b'p' | b'r'])
                if is_short =>
            {
                self.script_next = true;
                return Reading::default();
            }
            _ if is(&CODE_FLAGS) => {
                self.script_next = name == text;
                return Reading::script(name != text);
            }
            (Tool::Password(letter), [first, ..]) if letter == *first => {
                self.tool = Tool::Other;
                (Role::Value(Values::All), 2)
            }
            (Tool::JoinedPassword(letter), [first, ..]) if letter == *first && text.len() > 2 => {
                (Role::Value(Values::All), 2)
            }
            (Tool::Curl, _) if let Some(at) = curl_letter => match letters[at] {
                b'u' | b'U' => (Role::Login, at + 2),
                b'H' => (Role::Header, at + 2),
                b'd' | b'F' => (Role::Assignment, at + 2),
                b'b' if text.len() == at + 2 => (Role::Value(Values::All), at + 2),
                _ => return Reading::default(),
            },
            _ if takes_login && is(&["-u", "--user", "--proxy-user"]) => {
                (Role::Login, name.len() + 1)
            }
            _ if is(&["-H", "--header"]) => (Role::Header, name.len() + 1),
            _ if is(&ASSIGNMENT_FLAGS) => (Role::Assignment, name.len() + 1),
            _ if self.sets_credential && is(&["-b", "--body", "--value"]) => {
                (Role::Value(Values::All), name.len() + 1)
            }
            _ if name.iter().all(|&byte| is_name(byte))
                && let Some(values) = names::credentials(name, Place::Setting) =>
            {
                (Role::Value(values), name.len() + 1)
            }
            _ => return Reading::default(),
        };
        if from < text.len() {
            return Reading { role, from, script: false };
        }
        // `--token=` has its value, which is empty.
        self.expected = if name == text { role } else { Role::Plain };
        Reading::default()
    }

    fn operand(&mut self, word: &Word<'_>, text: &[u8], named: Option<Values>) {
        let name = last_name(text);
        let is_variable = text[..text.len() - name.len()].ends_with(b"$");
        self.named = names::credentials(name, Place::Setting).filter(|_| !is_variable);
        let (sets, is_whole) = (mem::take(&mut self.sets), !text.contains(&b'='));
        match (text, self.tool) {
            (b"=" | b":" | b":=" | b"=>", _) if word.is_bare() => {
                self.expected = named.map_or(Role::Plain, Role::Field);
            }
            (b"set" | b"SET" | b"setenv" | b"config", _) => {
                (self.sets, self.sets_credential) = (true, named.is_some());
            }
            (b"login", Tool::Registry) => self.tool = Tool::Password(b'p'),
            (_, Tool::Account) if is_among(text, &["password", "by"]) => {
                self.expected = Role::Field(Values::All);
            }
            _ if is_among(text, &["bearer"]) => self.expected = Role::Field(Values::Random),
            _ if sets && is_whole && self.named.is_some() && !self.sets_credential => {
                self.expected = self.named.map_or(Role::Plain, Role::Value);
            }
            _ if is_whole && let Some(tool) = Tool::named(cerco_core::last_part(text)) => {
                (self.tool, self.evaluates) = (tool, self.evaluates || tool == Tool::Evaluator);
            }
            // The rest are the arguments of its script.
            (_, Tool::Interpreter) => self.tool = Tool::Other,
            _ => {}
        }
    }

    /// Expects a value after `token:`, unless the word is a variable before a command.
    fn label(&mut self, word: &Word<'_>) {
        let Some(text) = word.text.strip_suffix(b":") else { return };
        let name = last_name(text);
        let start = text.len() - name.len();
        let is_key = word.is_quoted(start) && !word.is_quoted(text.len());
        let variable = until(text, 0, |byte| !byte.is_ascii_alphanumeric() && byte != b'_');
        let assigns = variable > 0 && matches!(text[variable..], [b'=' | b'[' | b'+', ..]);
        if !assigns && matches!(text[..start], [] | [.., b'{' | b'[' | b',' | b'=']) {
            let place = if is_key { Place::Setting } else { Place::Label };
            self.expected = names::credentials(name, place).map_or(Role::Plain, Role::Field);
        }
    }
}

/// A password may start with a dash too.
fn is_flag(text: &[u8]) -> bool {
    match text {
        [b'-', b'-', ..] => true,
        [b'-', letters @ ..] => {
            letters.iter().all(u8::is_ascii_lowercase)
                || (letters.len() <= 3 && letters.iter().all(u8::is_ascii_alphabetic))
        }
        _ => false,
    }
}

fn last_name(text: &[u8]) -> &[u8] {
    &text[text.iter().rposition(|&byte| !is_name(byte)).map_or(0, |at| at + 1)..]
}
