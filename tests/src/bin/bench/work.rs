//! The workloads. Each prints the CPU time and the wall time of its operations, in nanoseconds.

use std::ffi::CString;
use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use cerco_tests::{Finish, Scene};
use rustix::time::{ClockId, clock_gettime};

/// How many distinct files `open` goes round.
pub(crate) const FILES: u64 = 20_000;
pub(crate) const PACKAGE_FILES: u64 = 10_000;

/// In the first scene's workspace, the whole path is 60 bytes.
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
pub(crate) fn prepare(scene: &Scene, kind: &str, count: u64) {
    match kind {
        "open" => (0..FILES).for_each(|number| scene.write(&file(number), "")),
        "scatter" => (0..FILES).for_each(|number| scene.write(&lone_file(number), "")),
        "build" => {
            (0..count).for_each(|number| scene.write(&format!("c/{number}.c"), source(number)))
        }
        "unpack" => {
            for number in 0..PACKAGE_FILES {
                scene.write(&format!("packages/p{}/lib/f{number}.js", number / 20), [b'x'; 2000]);
            }
            scene.unguarded(&["tar", "cf", "packages.tar", "packages"]).succeed();
        }
        _ => {}
    }
}

/// Undoes a run of the workload.
pub(crate) fn reset(scene: &Scene) {
    if scene.exists("out") {
        fs::remove_dir_all(scene.path("out")).unwrap();
    }
    scene.files(["out/"]);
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
        _ => panic!("no workload is called {kind}"),
    };
    let clocks = || [ClockId::ProcessCPUTime, ClockId::Monotonic].map(now);
    let before = clocks();
    (0..count).for_each(operation);
    let after = clocks();
    println!("{} {}", after[0] - before[0], after[1] - before[1]);
}

/// Straight to libc, so that the build profile doesn't show in the figure.
#[expect(unsafe_code, reason = "see above")]
fn open_and_close(path: &CString) {
    // SAFETY: `path` is a C string, and the descriptor is ours alone.
    assert!(unsafe { libc::close(libc::open(path.as_ptr(), libc::O_RDONLY)) } == 0);
}

/// The two times that a workload printed.
pub(crate) fn times(output: &str) -> (f64, f64) {
    let (cpu, wall) = output.trim().split_once(' ').unwrap();
    (cpu.parse().unwrap(), wall.parse().unwrap())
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
