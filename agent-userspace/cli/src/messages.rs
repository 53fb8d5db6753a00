//! What cerco says on stderr.

/// Prints a message. Unlike `eprintln!`, it survives a terminal that has gone away.
macro_rules! say {
    ($($text:tt)*) => {{
        use std::io::Write as _;
        let _ = std::io::stderr().write_all(format!("cerco: {}\n", format_args!($($text)*)).as_bytes());
    }};
}

pub(crate) use say;

struct Diagnostics;

impl log::Log for Diagnostics {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.target().starts_with("cerco")
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            record
                .args()
                .to_string()
                .lines()
                .for_each(|line| say!("{}", cerco_trace::printable(line.as_bytes())));
        }
    }

    fn flush(&self) {}
}

/// Warnings are always shown. So what happens during a run is logged as `debug`, since the command
/// may have the whole screen.
pub(crate) fn show_diagnostics(verbose: bool) {
    if log::set_logger(&Diagnostics).is_ok() {
        log::set_max_level(if verbose { log::LevelFilter::Debug } else { log::LevelFilter::Warn });
    }
}
