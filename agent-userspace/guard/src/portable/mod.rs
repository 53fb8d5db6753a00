//! The `portable` backend: seccomp user notification over a Landlock floor.
