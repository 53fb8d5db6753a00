//! Makes the system calls that a test asks for, and says how each went.
//!
//! It answers each argument, or else each line of its input, with one line: `ok`, `ok TEXT`, or an
//! errno such as `EACCES`. A line is an operation, or several joined by ` ; `. Those run in a child
//! process until one fails; if that wasn't the last, the answer is like `EPERM in mount`. If the
//! child starts a program, the answer is `ok OUTPUT`, `exit N OUTPUT` or `signal N`.
//!
//! An operation is a system call with its arguments (see [`arguments`]) or one of [`operations`].
//! `NAME=` before it keeps the result as `$NAME`. `~` starts a path in the home, and `\xNN` is a byte.
//!
//! ```text
//! unlink notes.txt
//! dir=open ~/.ssh O_PATH ; key=openat $dir id_rsa O_RDONLY ; slurp $key
//! ```
#![expect(unsafe_code, reason = "its job is to make raw system calls")]
#![expect(clippy::unwrap_used, clippy::panic, reason = "a malformed script is a broken test")]

mod arguments;
mod equivalents;
mod names;
mod operations;
mod raw;
mod rewrite;
mod sockets;
mod stress;

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use operations::Value;

type Variables = BTreeMap<String, i64>;

/// How a child says that its output is an answer, not that of a program it started.
const ANSWERED: i32 = 99;

fn main() {
    let mut variables = Variables::new();
    let mut answer = |line: String| {
        let forks = line.contains(" ; ") || line.starts_with("run ");
        let perform = if forks { perform_in_child } else { perform };
        println!("{}", perform(&line, &mut variables));
    };
    if std::env::args().len() > 1 {
        std::env::args().skip(1).for_each(answer);
    } else {
        io::stdin().lines().for_each(|line| answer(line.unwrap()));
    }
}

fn perform(line: &str, variables: &mut Variables) -> String {
    let mut operations = line.split(" ; ").peekable();
    let mut last = Value::default();
    while let Some(operation) = operations.next() {
        let (head, rest) = operation.split_once(' ').unwrap_or((operation, ""));
        let (variable, name) = head.split_once('=').unwrap_or(("_", head));
        let words: Vec<_> = rest.split_whitespace().map(|word| expand(word, variables)).collect();
        match operations::perform(name, &words) {
            Ok(value) => last = value,
            Err(error) if operations.peek().is_none() => return names::errno(&error),
            Err(error) => return format!("{} in {name}", names::errno(&error)),
        }
        variables.insert(variable.to_owned(), last.number);
    }
    with_text("ok", &last.text)
}

fn perform_in_child(line: &str, variables: &mut Variables) -> String {
    let (mut reader, writer) = io::pipe().unwrap();
    let child = raw::fork(|| {
        rustix::stdio::dup2_stdout(&writer).unwrap();
        println!("{}", perform(line, variables));
        ANSWERED
    });
    drop(writer);
    let mut output = Vec::new();
    reader.read_to_end(&mut output).unwrap();
    let status = ExitStatus::from_raw(raw::wait(child));
    match status.code() {
        Some(ANSWERED) => String::from_utf8_lossy(&output).trim_end().to_owned(),
        Some(0) => with_text("ok", &output),
        Some(code) => with_text(&format!("exit {code}"), &output),
        None => with_text(&format!("signal {}", status.signal().unwrap()), &output),
    }
}

fn with_text(verdict: &str, text: &[u8]) -> String {
    format!("{verdict} {}", text.trim_ascii().escape_ascii()).trim_end().to_owned()
}

fn expand(word: &str, variables: &Variables) -> Vec<u8> {
    let mut word = word.to_owned();
    if word.contains('~') {
        word = word.replace('~', &std::env::var("HOME").unwrap());
    }
    // In reverse order, a name comes before its prefixes.
    for (name, number) in variables.iter().rev() {
        word = word.replace(&format!("${name}"), &number.to_string());
    }
    let mut pieces = word.split("\\x");
    let mut bytes = pieces.next().unwrap().as_bytes().to_vec();
    for piece in pieces {
        bytes.push(u8::from_str_radix(&piece[..2], 16).unwrap());
        bytes.extend(piece[2..].bytes());
    }
    bytes
}
