//! `tideload shell`: runs statements as the user types them.

use std::io::IsTerminal;
use std::path::PathBuf;

use rustyline::error::ReadlineError;
use rustyline::{Config, DefaultEditor};
use tideload_base::{Error, Result};
use tideload_planner::{is_complete, parse_script};

use super::launch::{Common, Console};
use super::run::run_statement;
use super::terminal::Terminal;
use crate::cluster::usage;
use crate::context::Interruption;
use crate::session::{Session, guarded};

const HISTORY_ENTRIES: usize = 1000;

/// The arguments of `tideload shell`.
#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    console: Console,
    /// The flags that all commands with workers share.
    #[command(flatten)]
    pub common: Common,
}

/// Reads and runs statements until the user leaves.
pub(super) fn shell(arguments: &Arguments) -> Result<()> {
    let console = &arguments.console;
    arguments.common.lead(
        console.format,
        || Ok(()),
        |(), session, terminal| read_and_run(console, session, terminal),
    )
}

fn read_and_run(console: &Console, session: &mut Session, terminal: &mut Terminal) -> Result<()> {
    let mut input = Input::open()?;
    session.context.interruption = Interruption::on_ctrl_c()?;
    loop {
        let prompt = format!("{}> ", session.context.database);
        let Some(text) = input.read_statements(&prompt)? else {
            return Ok(());
        };
        input.remember(&text);
        session.context.interruption.set(false);
        let outcome = guarded(|| run_text(&text, console, session, terminal));
        // A failed statement does not end the shell, but a broken cluster does.
        session.context.engine.cluster().check()?;
        if let Err(error) = outcome {
            super::print_error(&error);
        }
    }
}

fn run_text(
    text: &str,
    console: &Console,
    session: &mut Session,
    terminal: &mut Terminal,
) -> Result<()> {
    for located in &parse_script(text, &console.variables)? {
        run_statement(located, session, terminal)?;
    }
    Ok(())
}

/// The line editor, with the file that keeps its history.
struct Input {
    editor: DefaultEditor,
    history_file: Option<PathBuf>,
}

impl Input {
    fn open() -> Result<Self> {
        let config = Config::builder()
            .max_history_size(HISTORY_ENTRIES)
            .map_err(Error::internal)?
            .build();
        let mut editor = DefaultEditor::with_config(config).map_err(Error::internal)?;
        let home = std::env::var_os("HOME").map(PathBuf::from);
        let history_file = home.map(|home| home.join(".tideload_history"));
        if let Some(path) = &history_file
            && let Err(error) = editor.load_history(path)
        {
            tracing::debug!(%error, "cannot read the history");
        }
        Ok(Self {
            editor,
            history_file,
        })
    }

    /// Adds a text to the history, unless it may hold a secret.
    fn remember(&mut self, text: &str) {
        if tideload_planner::may_hold_secret(text) {
            return;
        }
        let is_new = self.editor.add_history_entry(text.trim()).unwrap_or(false);
        if is_new
            && let Some(path) = &self.history_file
            && let Err(error) = self.editor.append_history(path)
        {
            tracing::debug!(%error, "cannot write the history");
        }
    }

    /// Reads lines up to a semicolon. Returns `None` when the user leaves.
    fn read_statements(&mut self, first_prompt: &str) -> Result<Option<String>> {
        let width = first_prompt.chars().count();
        let later_prompt = format!("{:>width$}", "-> ");
        let mut text = String::new();
        loop {
            let prompt = if text.is_empty() {
                first_prompt
            } else {
                &later_prompt
            };
            match self.editor.readline(prompt) {
                Ok(line) if text.is_empty() && is_exit_command(&line) => return Ok(None),
                Ok(line) => {
                    text.push_str(&line);
                    text.push('\n');
                    if is_complete(&text) {
                        return Ok(Some(text));
                    }
                }
                Err(ReadlineError::Interrupted) => text.clear(),
                Err(ReadlineError::Eof) => {
                    // Piped statements may lack their last semicolon. One that was being typed is
                    // not run unfinished.
                    if text.is_empty() || std::io::stdin().is_terminal() {
                        return Ok(None);
                    }
                    return Ok(Some(text));
                }
                Err(error) => return Err(usage(format_args!("cannot read the input: {error}"))),
            }
        }
    }
}

fn is_exit_command(line: &str) -> bool {
    let word = line.trim().trim_end_matches(';').to_lowercase();
    matches!(word.as_str(), "exit" | "quit" | "\\q")
}
