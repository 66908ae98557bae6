//! Reads the scripts of `tideload run`, and digests them so that ranks can compare theirs.

use std::fs::File;
use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::sync::mpsc::channel;
use std::time::Duration;

use serde_json::json;
use tideload_base::{Error, ErrorKind, Result};
use tideload_planner::MAX_SCRIPT_BYTES;

use crate::cluster::{Assignment, usage};
use crate::job::digest_of;

/// How long a follower waits for its script. A launcher may give standard input to rank 0 alone,
/// and leave that of the others open.
const FOLLOWER_PATIENCE: Duration = Duration::from_secs(2);

/// The arguments that say where the statements come from.
#[derive(Clone, clap::Args)]
pub(super) struct Sources {
    /// A file of statements, or - for standard input
    script: Option<PathBuf>,
    /// Statements to run, after those of the script
    #[arg(
        short = 'e',
        long = "execute",
        value_name = "SQL",
        allow_hyphen_values = true
    )]
    statements: Vec<String>,
}

/// Statements that are not parsed yet.
pub(super) struct Text {
    /// The name that messages give the text, if it came from a file.
    pub name: Option<String>,
    /// The statements, with their variables still in them.
    pub sql: String,
}

fn read_file(path: &Path) -> Result<String> {
    read_script(File::open(path).map_err(usage)?)
}

fn read_script(input: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    // One byte past the limit is enough to show that the script is too long.
    let mut input = input.take(MAX_SCRIPT_BYTES as u64 + 1);
    input.read_to_end(&mut bytes).map_err(usage)?;
    if bytes.len() > MAX_SCRIPT_BYTES {
        return Err(Error::new(
            ErrorKind::Syntax,
            format_args!("a script is at most {} MiB long", MAX_SCRIPT_BYTES >> 20),
        ));
    }
    String::from_utf8(bytes).map_err(|error| {
        Error::new(
            ErrorKind::Syntax,
            format_args!("save the script as UTF-8: {error}"),
        )
    })
}

fn read_standard_input() -> Result<Text> {
    let sql = read_script(std::io::stdin()).map_err(|error| error.at("standard input"))?;
    Ok(Text { name: None, sql })
}

/// Reads standard input for a command line that names no statements at all.
fn read_piped_script() -> Result<Text> {
    if !std::io::stdin().is_terminal() {
        let text = read_standard_input()?;
        if !text.sql.trim().is_empty() {
            return Ok(text);
        }
    }
    Err(usage(
        "give a script, - for standard input, or -e with statements",
    ))
}

impl Sources {
    /// Reads the script, and adds the statements of each `-e` after it.
    pub(super) fn read(&self) -> Result<Vec<Text>> {
        let mut texts = Vec::new();
        if self.names_standard_input() {
            texts.push(read_standard_input()?);
        } else if let Some(path) = &self.script {
            let name = path.display().to_string();
            let sql = read_file(path).map_err(|error| error.at(&name))?;
            texts.push(Text {
                name: Some(name),
                sql,
            });
        } else if self.statements.is_empty() {
            texts.push(read_piped_script()?);
        }
        for sql in &self.statements {
            texts.push(Text {
                name: None,
                sql: sql.clone(),
            });
        }
        Ok(texts)
    }

    fn names_standard_input(&self) -> bool {
        self.script
            .as_ref()
            .is_some_and(|path| path.as_os_str() == "-")
    }

    /// Reads the statements of a rank other than 0, or returns `None` if it has none to read.
    ///
    /// That is no error, since only rank 0 runs statements.
    pub(super) fn read_as_follower(&self) -> Option<Vec<Text>> {
        let (sender, receiver) = channel();
        let sources = self.clone();
        std::thread::spawn(move || sender.send(sources.read()));
        let Ok(Ok(texts)) = receiver.recv_timeout(FOLLOWER_PATIENCE) else {
            return None;
        };
        if self.names_standard_input() && texts[0].sql.is_empty() {
            return None;
        }
        Some(texts)
    }

    /// Digests what this rank was told to do. `flags` are those that decide what statements mean.
    pub(super) fn assignment(
        &self,
        texts: Option<&[Text]>,
        variables: &[(String, String)],
        flags: &serde_json::Value,
    ) -> Assignment {
        let mut assignment = Assignment::default();
        if self.script.is_some() || !self.statements.is_empty() {
            let path = self.script.as_ref().map(|path| path.to_string_lossy());
            let arguments = json!([path, self.statements, variables, flags]);
            assignment.spelling = Some(digest_of(&arguments));
        }
        if let Some(texts) = texts {
            let scripts: Vec<&str> = texts.iter().map(|text| text.sql.as_str()).collect();
            // Ranks may differ in a variable that no statement uses.
            let used: Vec<_> = variables
                .iter()
                .filter(|(name, _)| is_used(name, &scripts))
                .collect();
            assignment.content = Some(digest_of(&json!([scripts, used, flags])));
        }
        assignment
    }
}

fn is_used(variable: &str, scripts: &[&str]) -> bool {
    let reference = format!("${{{variable}}}");
    scripts.iter().any(|script| script.contains(&reference))
}
