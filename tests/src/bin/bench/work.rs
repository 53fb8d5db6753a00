//! The workloads. Each prints the [`Times`] of its operations.

use std::ffi::CString;
use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::time::Duration;

use cerco_tests::Scene;
use rustix::time::{ClockId, clock_gettime};

/// A variable that has a workload take the time of the whole machine too.
pub(crate) const IN_GUEST: &str = "BENCH_IN_GUEST";

/// How many distinct files `open` goes round.
pub(crate) const FILES: u64 = 20_000;
pub(crate) const PACKAGE_FILES: u64 = 10_000;

pub(crate) fn file(number: u64) -> String {
    format!("src/module-{:03}/file-{:06}.rs", number / 200, number)
}

/// As long as [`file`], but in a folder of its own.
fn lone_file(number: u64) -> String {
    format!("src/lone-{number:05}/file-{number:06}.rs")
}

fn source(number: u64) -> String {
    let headers =
        ["stdio", "stdlib", "string", "math"].map(|name| format!("#include <{name}.h>\n"));
    let function = |index| {
        format!(
            "double f{number}_{index}(const char *s, int n) {{ double sum = 0; \
             for (int i = 0; i < n; i++) sum += sqrt(strlen(s + i) * {index}.5); \
             printf(\"%f\", sum); return sum; }}\n"
        )
    };
    headers.concat() + &(0..20).map(function).collect::<String>()
}

/// Makes the files for `count` operations of this kind.
pub(crate) fn prepare(
    kind: &str,
    count: u64,
    write: &dyn Fn(&str, &str),
    shell: &dyn Fn(&str) -> String,
) {
    match kind {
        "open" => (0..FILES).for_each(|number| write(&file(number), "")),
        "scatter" => (0..FILES).for_each(|number| write(&lone_file(number), "")),
        "build" => (0..count).for_each(|number| write(&format!("c/{number}.c"), &source(number))),
        "unpack" => {
            for number in 0..PACKAGE_FILES {
                write(&format!("packages/p{}/lib/f{number}.js", number / 20), &"x".repeat(2000));
            }
            shell("tar cf packages.tar packages; rm -r packages");
        }
        _ => {}
    }
}

/// In a guest, how long tasks have run on the only CPU, once deferred work has had time to finish.
pub(crate) fn machine_time() -> f64 {
    std::thread::sleep(Duration::from_millis(300));
    let statistics = fs::read_to_string("/proc/schedstat").unwrap();
    let cpu = statistics.lines().find(|line| line.starts_with("cpu0 ")).unwrap();
    cpu.split(' ').nth(7).unwrap().parse().unwrap()
}

pub(crate) fn now(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    (time.tv_sec * 1_000_000_000 + time.tv_nsec) as u64
}

pub(crate) fn perform(kind: &str, count: u64) {
    let run = |command: &mut Command| assert!(command.status().unwrap().success());
    let operation: Box<dyn Fn(u64)> = match kind {
        "clock" => return println!("{}", now(ClockId::Monotonic)),
        "open" | "scatter" => {
            let file = if kind == "open" { file } else { lone_file };
            let here = std::env::current_dir().unwrap().display().to_string();
            let path = |number| CString::new(format!("{here}/{}", file(number))).unwrap();
            let paths: Vec<_> = (0..FILES).map(path).collect();
            Box::new(move |number| open_and_close(&paths[(number % FILES) as usize]))
        }
        "exec" => Box::new(|_| run(&mut Command::new("/usr/bin/true"))),
        "connect" => {
            let server = TcpListener::bind("127.0.0.1:0").unwrap();
            let address = server.local_addr().unwrap();
            Box::new(move |_| {
                drop((TcpStream::connect(address).unwrap(), server.accept().unwrap()))
            })
        }
        "build" => Box::new(|number| {
            let (source, object) = (format!("c/{number}.c"), format!("out/{number}.o"));
            run(Command::new("gcc").args(["-O2", "-pipe", "-c", &source, "-o", &object]));
        }),
        "unpack" => {
            Box::new(|_| run(Command::new("tar").args(["xf", "packages.tar", "-C", "out"])))
        }
        "rename" => {
            fs::write("0", "").unwrap();
            Box::new(|number| {
                fs::rename((number % 2).to_string(), (!number % 2).to_string()).unwrap();
                std::thread::sleep(Duration::from_micros(20));
            })
        }
        _ => {
            let words = Vec::from_iter(crate::jobs::command(kind).unwrap().split(' '));
            Box::new(move |_| run(Command::new(words[0]).args(&words[1..]).stdout(Stdio::null())))
        }
    };
    let clocks = || [ClockId::ProcessCPUTime, ClockId::Monotonic].map(now);
    let machine_time = || if std::env::var_os(IN_GUEST).is_some() { machine_time() } else { 0.0 };
    let (machine, before) = (machine_time(), clocks());
    (0..count).for_each(operation);
    let after = clocks();
    println!("{} {} {}", after[0] - before[0], after[1] - before[1], machine_time() - machine);
}

/// Straight to libc, so that the build profile doesn't show in the figure.
#[expect(unsafe_code, reason = "see above")]
fn open_and_close(path: &CString) {
    // SAFETY: `path` is a C string, and the descriptor is ours alone.
    assert!(unsafe { libc::close(libc::open(path.as_ptr(), libc::O_RDONLY)) } == 0);
}

/// In nanoseconds.
pub(crate) struct Times {
    /// Of the workload's own process.
    pub(crate) cpu: f64,
    pub(crate) wall: f64,
    pub(crate) machine: f64,
}

impl Times {
    pub(crate) fn parse(output: &str) -> Self {
        let times = Vec::from_iter(output.split_whitespace().map(|time| time.parse().unwrap()));
        Self { cpu: times[0], wall: times[1], machine: times[2] }
    }
}

/// Writes a policy of `count` forbids that the workloads never meet, and gives its path.
pub(crate) fn many_rules(scene: &Scene, count: usize) -> String {
    let rule = |number| {
        let condition = match number % 4 {
            0 => format!(r#"resource in Path::"./module-{number}/private""#),
            1 => format!(r#"resource in Path::"~/data/{number}""#),
            2 => format!(r#"resource.name == "secret-{number}.json""#),
            _ => format!(r#"resource.name like "*.kind{number}""#),
        };
        format!(
            "forbid (principal, action == Action::\"read\", resource) when {{ {condition} }};\n"
        )
    };
    let name = format!("~/{count}.cedar");
    scene.write(&name, (0..count).map(rule).collect::<String>());
    scene.path(&name)
}
