//! Stores and reads what runs did, in SQLite.
