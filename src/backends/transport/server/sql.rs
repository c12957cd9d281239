//! Runs the SQL statements that the sender understands.

use super::Session;
use super::commands::{CommandError, FURTHEST_POSITION, wal_end};
use super::login::ConnectionKind;
use super::parameters::{Overrides, Parameters};
use super::slots::SlotStatus;
use crate::backends::transport::Socket;
use crate::backends::transport::clock::timestamp;
use crate::protocol::guc::{self, Context};
use crate::protocol::sql::{self, Argument, Field, Query, Statement, Subject};
use crate::protocol::wire::Command;
use crate::protocol::wire::backend::{self, ServerError, TransactionStatus, Type, code};
use crate::protocol::wire::result::{self, Column, Value};
use crate::replication::streaming::Clock;
use crate::values::failure::Failure;
use crate::wal::lsn::{Lsn, PAGE_SIZE};
use crate::wal::storage::SegmentName;

/// The output of one query string is queued whole, so this bounds it.
const MAX_STATEMENTS: usize = 64;

/// An open transaction block. Parameters are all that it can roll back.
pub struct Transaction {
    parameters_before: Overrides,
    has_failed: bool,
}

impl Transaction {
    /// An error undoes the block's changes at once, although the block stays open until the client ends it.
    pub fn fail(&mut self, parameters: &mut Parameters) {
        self.has_failed = true;
        parameters.current = self.parameters_before.clone();
    }

    pub fn status(transaction: Option<&Self>) -> TransactionStatus {
        match transaction {
            None => TransactionStatus::Idle,
            Some(open) if open.has_failed => TransactionStatus::Failed,
            Some(_) => TransactionStatus::InBlock,
        }
    }
}

/// The columns of a statement's result, in text. There are none if it returns no rows.
pub fn columns_of(statement: &Statement) -> Vec<Column> {
    match statement {
        Statement::Show(name) if name == "all" => ["name", "setting", "description"]
            .map(|name| Column::new(name, Type::Text))
            .into(),
        Statement::Show(name) => {
            let name = guc::find(name).map_or(name.as_str(), |definition| definition.name);
            vec![Column::new(name, Type::Text)]
        }
        Statement::Select(query) => query
            .known
            .columns
            .iter()
            .map(|(name, field)| Column::new(name, field.kind()))
            .collect(),
        _ => Vec::new(),
    }
}

/// What a statement gave.
pub struct Outcome {
    pub rows: Vec<Vec<Value>>,
    /// The tag of its CommandComplete.
    pub tag: String,
}

impl Outcome {
    fn without_rows(tag: &str) -> Self {
        Self {
            rows: Vec::new(),
            tag: tag.to_owned(),
        }
    }
}

impl<S: Socket, C: Clock> Session<'_, S, C> {
    pub(super) fn parse_sql(&self, text: &str) -> Result<Vec<Statement>, ServerError> {
        if self.server.rows.is_some() {
            return sql::parse_for_copy(text);
        }
        sql::parse(text).map_err(|mut error| {
            if Command::is_replication_command(text) {
                error.message =
                    "replication commands need a connection with replication=true".to_owned();
            } else if self.state.kind == ConnectionKind::Database {
                // A subscriber begins with queries about publications.
                error.message = format!("logical replication is not supported: {error}");
            }
            error
        })
    }

    /// Answers a Query message that holds SQL.
    pub(super) async fn simple_query(&mut self, text: &str) -> Result<(), CommandError> {
        let statements = self.parse_sql(text)?;
        if statements.len() > MAX_STATEMENTS {
            let message = format!("a query may hold at most {MAX_STATEMENTS} statements");
            return Err(ServerError::new(code::LIMIT_EXCEEDED, message).into());
        }
        if statements.is_empty() {
            backend::empty_query(&mut self.channel.outbox);
        }
        for statement in &statements {
            let tag = self.execute_and_send_rows(statement).await?;
            backend::command_complete(&tag, &mut self.channel.outbox);
        }
        Ok(())
    }

    /// Returns the tag of the CommandComplete, which is still to be sent.
    pub(super) async fn execute_and_send_rows(
        &mut self,
        statement: &Statement,
    ) -> Result<String, CommandError> {
        let (outcome, columns) = (self.execute(statement, &[]).await?, columns_of(statement));
        if !columns.is_empty() {
            result::row_description(&columns, &mut self.channel.outbox);
        }
        for row in &outcome.rows {
            result::data_row(&columns, row, &mut self.channel.outbox);
        }
        Ok(outcome.tag)
    }

    /// `bound` holds the values of `$1` and `$2`.
    pub(super) async fn execute(
        &mut self,
        statement: &Statement,
        bound: &[String],
    ) -> Result<Outcome, CommandError> {
        let state = &mut self.state;
        let has_failed =
            Transaction::status(state.transaction.as_ref()) == TransactionStatus::Failed;
        Ok(match statement {
            Statement::Commit if !has_failed => {
                state.transaction = None;
                Outcome::without_rows("COMMIT")
            }
            Statement::Commit | Statement::Rollback => {
                if let Some(transaction) = state.transaction.take() {
                    state.parameters.current = transaction.parameters_before;
                }
                Outcome::without_rows("ROLLBACK")
            }
            _ if has_failed => {
                let message = "current transaction is aborted, commands ignored until end of \
                               transaction block";
                return Err(ServerError::new(code::IN_FAILED_TRANSACTION, message).into());
            }
            Statement::Begin => {
                state.transaction.get_or_insert_with(|| Transaction {
                    parameters_before: state.parameters.current.clone(),
                    has_failed: false,
                });
                Outcome::without_rows("BEGIN")
            }
            Statement::Set { name, value } => {
                self.set(name, value.as_deref(), Context::User)?;
                Outcome::without_rows("SET")
            }
            Statement::Reset(name) => {
                self.set(name, None, Context::User)?;
                Outcome::without_rows("RESET")
            }
            Statement::ResetAll => {
                state.parameters.current = state.parameters.at_startup.clone();
                Outcome::without_rows("RESET")
            }
            Statement::Show(name) => Outcome {
                rows: self.show_rows(name)?,
                tag: "SHOW".to_owned(),
            },
            Statement::Select(query) => {
                let rows = Vec::from_iter(self.select(query, bound)?);
                let tag = format!("SELECT {}", rows.len());
                Outcome { rows, tag }
            }
            Statement::CopyOut(format) => {
                let count = self.copy_out(*format).await?;
                Outcome::without_rows(&format!("COPY {count}"))
            }
        })
    }

    fn show_rows(&self, name: &str) -> Result<Vec<Vec<Value>>, ServerError> {
        if name != "all" {
            return Ok(vec![vec![Value::text(self.show(name)?)]]);
        }
        let row = |name| {
            Ok(vec![
                Value::text(name),
                Value::text(self.show(name)?),
                Value::Null,
            ])
        };
        guc::all().map(|definition| row(definition.name)).collect()
    }

    /// Every known query gives at most one row.
    fn select(
        &mut self,
        query: &Query,
        bound: &[String],
    ) -> Result<Option<Vec<Value>>, CommandError> {
        let argument = |position: usize| match query.arguments.get(position) {
            None => Ok(""),
            Some(Argument::Text(text)) => Ok(text.as_str()),
            Some(Argument::Parameter(index)) => {
                bound.get(*index).map(String::as_str).ok_or_else(|| {
                    let message = format!("there is no parameter ${}", index + 1);
                    ServerError::new(code::UNDEFINED_PARAMETER, message)
                })
            }
        };
        let name = argument(0)?;
        let slot = self.server.slots.lock().status(name);
        match query.known.subject {
            Subject::Setting if guc::find(name).is_none_or(|found| found.name != name) => {
                return Ok(None);
            }
            Subject::Slot if slot.is_none() => return Ok(None),
            Subject::SetConfig => self.set(name, Some(argument(1)?), Context::User)?,
            _ => {}
        }
        let values = query.known.columns.iter();
        let values = values.map(|&(_, field)| self.field(field, name, slot.unwrap_or_default()));
        values.collect::<Result<_, _>>().map(Some)
    }

    /// `name` is that of the parameter or the slot that the query is about.
    fn field(&self, field: Field, name: &str, slot: SlotStatus) -> Result<Value, CommandError> {
        let identity = self.server.source.lock().identity();
        let version = format!("{}.0", self.version());
        let version_part = |index| Value::text(version.split('.').nth(index).unwrap_or_default());
        Ok(match field {
            Field::One => Value::Int4(1),
            Field::Version => {
                Value::text(format_args!("PostgreSQL {}", self.show("server_version")?))
            }
            Field::MajorVersion => version_part(0),
            Field::MinorVersion => version_part(1),
            Field::VersionNumber => Value::Int4(self.version_number().cast_signed()),
            Field::IsInRecovery => Value::Bool(false),
            Field::IsSuperuser => Value::Bool(true),
            Field::SystemId => Value::Int8(identity.system_id.cast_signed()),
            Field::SystemIdAsText => Value::text(identity.system_id.cast_signed()),
            Field::CurrentLsn => Value::Lsn(self.current_lsn()?),
            Field::CurrentFileName => {
                let position = self.current_lsn()?;
                let timeline = self.source()?.timeline_at(position);
                Value::text(SegmentName::new(timeline, position, identity.segment_size))
            }
            Field::CurrentFileOffset => {
                let position = self.current_lsn()?;
                Value::Int4(
                    (position - position.segment_start(identity.segment_size)).bytes() as i32,
                )
            }
            Field::Now => Value::Timestamp(timestamp()),
            // Before version 11, pg_settings counts the size in pages.
            Field::Setting if name == "wal_segment_size" && self.version_number() < 110_000 => {
                Value::text(identity.segment_size.size().bytes() / PAGE_SIZE.bytes())
            }
            Field::Setting => self.setting(name).map_or(Value::Null, Value::text),
            Field::ShownSetting => Value::text(self.show(name)?),
            Field::SlotName => Value::text(name),
            Field::SlotType => Value::text("physical"),
            Field::SlotIsActive => Value::Bool(slot.is_active),
            Field::SlotRestartLsn => slot.restart_lsn.map_or(Value::Null, Value::Lsn),
        })
    }

    /// How far the WAL goes now. An endless backlog has no such position, and gives its start.
    fn current_lsn(&self) -> Result<Lsn, Failure> {
        let mut source = self.source()?;
        let start = self.start_for_new_client(&source)?;
        source.select(source.identity().timeline);
        let end = wal_end(&mut source, start)?;
        let is_finite_backlog = self.server.primary.is_none() && end != FURTHEST_POSITION;
        Ok(if is_finite_backlog { end } else { start })
    }
}
