//! Times, sizes and shares, as people type them.

use std::time::Duration;

/// Seconds, or a time with units.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = &text.trim().to_ascii_lowercase();
    let seconds = || Duration::try_from_secs_f64(text.parse().ok()?).ok();
    let with_units = || {
        let span = text.parse::<jiff::Span>().ok()?;
        Duration::try_from_secs_f64(
            span.total((jiff::Unit::Second, jiff::SpanRelativeTo::days_are_24_hours())).ok()?,
        )
        .ok()
    };
    const YEAR: Duration = Duration::from_secs(366 * 24 * 3600);
    let duration =
        seconds().or_else(with_units).filter(|duration| !duration.is_zero() && *duration <= YEAR);
    duration.ok_or_else(|| "write a time of up to a year, such as 90s, 20m or 1h30m".into())
}

/// In bytes.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let lower = text.trim().to_ascii_lowercase();
    let number = lower.trim_end_matches(char::is_alphabetic);
    let unit = lower[number.len()..].trim_end_matches('b').trim_end_matches('i');
    let power = ["", "k", "m", "g", "t"].iter().position(|name| *name == unit);
    let bytes = power
        .zip(number.trim().parse::<f64>().ok())
        .map(|(power, number)| number * 1024_f64.powi(power as i32));
    bytes
        .filter(|&bytes| bytes >= 1048576.0)
        .map(|bytes| bytes as u64)
        .ok_or_else(|| "write a size of at least 1M, such as 512M or 1.5G".into())
}

/// A number of CPUs, or a percentage of one.
pub fn parse_cpus(text: &str) -> Result<f64, String> {
    let text = text.trim();
    let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
    (number.parse::<f64>().ok())
        .map(|number| number / whole)
        .filter(|cpus| (0.01..=4096.0).contains(cpus))
        .ok_or_else(|| "write a number of CPUs, such as 0.5 or 2".into())
}

/// A number of processes.
pub fn parse_pids(text: &str) -> Result<u64, String> {
    (text.trim().parse().ok())
        .filter(|pids| (1..=4_000_000).contains(pids))
        .ok_or_else(|| "write a number from 1 to 4000000".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_times_as_people_write_them() {
        for (text, seconds) in [
            ("90", 90.0),
            ("0.5", 0.5),
            ("90s", 90.0),
            ("20m", 1200.0),
            ("1h30m", 5400.0),
            ("2d", 172_800.0),
            (" 2H ", 7200.0),
            ("20 minutes", 1200.0),
        ] {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs_f64(seconds)), "{text}");
        }
        assert!(["", "0", "-5s", "soon", "1e30"].iter().all(|text| parse_duration(text).is_err()));
    }

    #[test]
    fn reads_sizes_as_people_write_them() {
        for (text, bytes) in [
            ("512M", 512 << 20),
            ("1.5G", 3 << 29),
            ("2 GiB", 2 << 30),
            ("64mb", 64 << 20),
            ("1048576", 1 << 20),
        ] {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
        assert!(["", "512", "-1G", "1Q", "G", "1,5G"].iter().all(|text| parse_size(text).is_err()));
    }
}
