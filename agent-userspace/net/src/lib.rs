//! A run's resolver and proxy.
