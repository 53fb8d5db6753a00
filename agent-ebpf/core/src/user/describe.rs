//! Filling a request in from whole strings.

use crate::Request;
use crate::event::Resource;
use crate::table::Attribute;

impl Request {
    /// Sets whatever a table can test of `resource`. False for a kind that tables don't judge.
    pub fn set_resource(&mut self, table: &[u32], resource: &Resource) -> bool {
        match resource {
            Resource::File { path, context } => {
                self.set_context(context.bits());
                self.set_path(table, path);
            }
            Resource::Program { path, command, arguments, context } => {
                self.set_context(context.bits());
                self.set_path(table, path);
                self.set_command(table, command, arguments);
            }
            Resource::Socket { path, same_run } => {
                self.set_context((*same_run).into());
                self.set_path(table, path);
            }
            Resource::Endpoint { host, ip, port, protocol, same_run } => {
                self.set_text(table, Attribute::Host, host.as_bytes());
                self.set_endpoint(&(*ip).into(), *port, *protocol);
                self.set_same_run(*same_run);
            }
            _ => return false,
        }
        true
    }

    /// Classifies `text` as the whole of `attribute`.
    pub fn set_text(&mut self, table: &[u32], attribute: Attribute, text: &[u8]) {
        self.classify(table, attribute, text, (0, text.len() as u32));
    }

    /// Sets the resource's path and name.
    pub fn set_path(&mut self, table: &[u32], path: &[u8]) {
        self.set_text(table, Attribute::Path, path);
        self.set_text(table, Attribute::Name, last_part(path));
    }

    /// Sets the path and name of the caller's program.
    pub fn set_program(&mut self, table: &[u32], path: &[u8]) {
        self.set_text(table, Attribute::ProgramPath, path);
        self.set_text(table, Attribute::ProgramName, last_part(path));
    }

    /// Sets the command, the set of arguments and the command line.
    pub fn set_command<A: AsRef<[u8]>>(&mut self, table: &[u32], command: &[u8], arguments: &[A]) {
        self.set_text(table, Attribute::Command, command);
        self.clear_arguments();
        self.begin(table, Attribute::CommandLine);
        self.feed(table, Attribute::CommandLine, command, (0, command.len() as u32));
        for argument in arguments {
            let argument = argument.as_ref();
            let whole = (0, argument.len() as u32);
            self.feed_byte(table, Attribute::CommandLine, b' ');
            self.feed(table, Attribute::CommandLine, argument, whole);
            self.begin(table, Attribute::Argument);
            self.feed(table, Attribute::Argument, argument, whole);
            self.finish_argument(table);
        }
        self.finish(table, Attribute::CommandLine);
    }
}

/// What follows the last `/`: a path's `name`.
pub fn last_part(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}
