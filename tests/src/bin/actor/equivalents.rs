//! The system calls that only x86-64 has, as their equivalents elsewhere.

/// `#N` is the call's own argument N.
const EQUIVALENTS: &[(&str, &str)] = &[
    ("access", "faccessat AT_FDCWD #0 #1"),
    ("chmod", "fchmodat AT_FDCWD #0 #1"),
    ("chown", "fchownat AT_FDCWD #0 #1 #2"),
    ("creat", "openat AT_FDCWD #0 O_CREAT|O_WRONLY|O_TRUNC #1"),
    ("dup2", "dup3 #0 #1"),
    ("futimesat", "utimensat #0 #1 #2"),
    ("lchown", "fchownat AT_FDCWD #0 #1 #2 0x100"),
    ("link", "linkat AT_FDCWD #0 AT_FDCWD #1"),
    ("mkdir", "mkdirat AT_FDCWD #0 #1"),
    ("mknod", "mknodat AT_FDCWD #0 #1 #2"),
    ("open", "openat AT_FDCWD #0 #1 #2"),
    ("readlink", "readlinkat AT_FDCWD #0 #1 #2"),
    ("rename", "renameat AT_FDCWD #0 AT_FDCWD #1"),
    ("rmdir", "unlinkat AT_FDCWD #0 AT_REMOVEDIR"),
    ("stat", "newfstatat AT_FDCWD #0 #1"),
    ("symlink", "symlinkat #0 AT_FDCWD #1"),
    ("unlink", "unlinkat AT_FDCWD #0"),
    ("utime", "utimensat AT_FDCWD #0"),
    ("utimes", "utimensat AT_FDCWD #0 #1"),
];

/// Makes the call `name`, or what stands for it on this machine.
pub(crate) fn call(name: &str, arguments: &[i64]) -> std::io::Result<i64> {
    let equivalent = EQUIVALENTS.iter().find(|it| it.0 == name && !cfg!(target_arch = "x86_64"));
    let Some((name, words)) = equivalent.and_then(|it| it.1.split_once(' ')) else {
        return crate::raw::call(crate::names::call(name), arguments);
    };
    let argument = |word: &str| match word.strip_prefix('#') {
        Some(index) => arguments.get(index.parse::<usize>().unwrap()).copied().unwrap_or(0),
        None => crate::arguments::one(word.as_bytes()),
    };
    crate::raw::call(crate::names::call(name), &words.split(' ').map(argument).collect::<Vec<_>>())
}
