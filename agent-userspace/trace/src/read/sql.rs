//! Queries that users write.

use std::ops::ControlFlow;

use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::types::ValueRef;
use serde::Serialize;

use super::trace::Trace;
use crate::text::hex;
use crate::{Error, Result, printable};

/// A value in a query's result. Text is harmless, and a blob is given in hexadecimal.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Cell {
    Null,
    Integer(i64),
    Real(f64),
    Text(String),
}

impl Trace {
    /// Runs one query that only reads, and calls `visit` with the column names and each row.
    /// Returns the column names.
    pub fn query(
        mut self,
        sql: &str,
        visit: impl FnMut(&[String], Vec<Cell>) -> ControlFlow<()>,
    ) -> Result<Vec<String>> {
        self.connection.authorizer(Some(|context: AuthContext<'_>| match context.action {
            AuthAction::Select
            | AuthAction::Read { .. }
            | AuthAction::Function { .. }
            | AuthAction::Recursive => Authorization::Allow,
            // The first use of a function such as `json_each` declares its table.
            AuthAction::Update { table_name: "sqlite_master", .. } => Authorization::Ignore,
            _ => Authorization::Deny,
        }))?;
        self.stream(sql, visit).map_err(|error| match &error {
            Error::Sqlite(rusqlite::Error::MultipleStatement | rusqlite::Error::Empty) => {
                Error::NotAQuery
            }
            Error::Sqlite(cause) if cause.to_string().starts_with("not authorized") => {
                Error::NotAQuery
            }
            _ => error,
        })
    }

    fn stream(
        &self,
        sql: &str,
        mut visit: impl FnMut(&[String], Vec<Cell>) -> ControlFlow<()>,
    ) -> Result<Vec<String>> {
        let mut select = self.connection.prepare(sql)?;
        if select.column_count() == 0 || !select.readonly() {
            return Err(Error::NotAQuery);
        }
        let harmless = |bytes: &[u8]| printable(bytes).into_owned();
        let names: Vec<String> =
            select.column_names().map(|name| harmless(name.as_bytes())).collect();
        let mut rows = select.query([])?;
        while let Some(row) = rows.next()? {
            let cell = |column| {
                Ok(match row.get_ref(column)? {
                    ValueRef::Null => Cell::Null,
                    ValueRef::Integer(integer) => Cell::Integer(integer),
                    ValueRef::Real(real) => Cell::Real(real),
                    ValueRef::Text(text) => Cell::Text(harmless(text)),
                    ValueRef::Blob(blob) => Cell::Text(hex(blob)),
                })
            };
            if visit(&names, (0..names.len()).map(cell).collect::<Result<_>>()?).is_break() {
                break;
            }
        }
        Ok(names)
    }
}
