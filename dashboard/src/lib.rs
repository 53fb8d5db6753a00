//! The web dashboard over a trace.
