//! `tideload shell`.

use std::path::PathBuf;

use rustyline::error::ReadlineError;
use rustyline::{Config, DefaultEditor};
use tideload_base::{Error, Result, is_secret};
use tideload_planner::{is_complete, parse_script};

use super::launch::{Common, Console};
use super::terminal::Terminal;
use crate::cluster::usage;
use crate::context::Interruption;
use crate::session::{Session, guarded};

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    console: Console,
    #[command(flatten)]
    pub common: Common,
}

pub(super) fn shell(arguments: Arguments) -> Result<()> {
    let converse = |(), session: &mut Session, terminal: &mut Terminal| {
        let config = Config::builder()
            .max_history_size(1000)
            .map(|config| config.build());
        let mut editor = config
            .and_then(DefaultEditor::with_config)
            .map_err(Error::internal)?;
        let history =
            std::env::var_os("HOME").map(|home| PathBuf::from(home).join(".tideload_history"));
        history
            .iter()
            .for_each(|path| _ = editor.load_history(path));
        session.context.interruption = Interruption::on_ctrl_c()?;
        while let Some(text) =
            read_statements(&mut editor, &format!("{}> ", session.context.database))?
        {
            if !is_secret(&text) && editor.add_history_entry(text.trim()).unwrap_or(false) {
                history
                    .iter()
                    .for_each(|path| _ = editor.append_history(path));
            }
            session.context.interruption.set(false);
            let outcome = guarded(|| {
                parse_script(&text, &arguments.console.variables)?
                    .iter()
                    .try_for_each(|located| {
                        session
                            .context
                            .interruption
                            .check()
                            .and_then(|()| session.execute(&located.statement, terminal))
                    })
            });
            session.context.engine.cluster().check()?;
            outcome.unwrap_or_else(|error| _ = super::complain(&error));
        }
        Ok(())
    };
    arguments
        .common
        .lead(arguments.console.format, || Ok(()), converse)
}

/// Lines up to a semicolon, or `None` when the user leaves.
fn read_statements(editor: &mut DefaultEditor, prompt: &str) -> Result<Option<String>> {
    let (mut text, continuation) = (
        String::new(),
        format!("{:>1$}", "-> ", prompt.chars().count()),
    );
    loop {
        match editor.readline(if text.is_empty() {
            prompt
        } else {
            &continuation
        }) {
            Ok(line) if text.is_empty() && is_farewell(&line) => return Ok(None),
            Ok(line) => text += &(line + "\n"),
            Err(ReadlineError::Interrupted) => text.clear(),
            // Piped statements may lack their last semicolon. One that was being typed is not run unfinished.
            Err(ReadlineError::Eof) => {
                return Ok(Some(text).filter(|text| !text.is_empty() && !is_typed()));
            }
            Err(error) => return Err(usage(format_args!("cannot read the input: {error}"))),
        }
        if !text.is_empty() && is_complete(&text) {
            return Ok(Some(text));
        }
    }
}

fn is_typed() -> bool {
    std::io::IsTerminal::is_terminal(&std::io::stdin())
}

fn is_farewell(line: &str) -> bool {
    ["exit", "quit", "\\q"].contains(&line.trim().trim_end_matches(';').to_lowercase().as_str())
}
