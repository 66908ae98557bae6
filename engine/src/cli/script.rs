//! The scripts of `tideload run`: where their text comes from, and what tells one rank's from another's.

use std::fs::File;
use std::io::{IsTerminal, Read};
use std::path::PathBuf;
use std::sync::mpsc::channel;
use std::time::Duration;

use serde_json::json;
use tideload_base::{Error, ErrorKind, Result};
use tideload_planner::MAX_SCRIPT_BYTES;

use crate::cluster::{Assignment, usage};
use crate::job::digest_of;

/// A launcher may give standard input to rank 0 alone, and leave that of the others open.
const FOLLOWER_PATIENCE: Duration = Duration::from_secs(2);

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

pub(super) struct Text {
    /// What messages call it.
    pub name: Option<String>,
    pub sql: String,
}

fn read_script(input: std::io::Result<impl Read>) -> Result<String> {
    let mut bytes = Vec::new();
    // One byte past the limit is enough for the parser to refuse it.
    input
        .and_then(|input| {
            input
                .take(MAX_SCRIPT_BYTES as u64 + 1)
                .read_to_end(&mut bytes)
        })
        .map_err(usage)?;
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

impl Sources {
    pub(super) fn read(&self) -> Result<Vec<Text>> {
        let nothing_given = || usage("give a script, - for standard input, or -e with statements");
        let mut texts = Vec::new();
        match &self.script {
            Some(path) if path.as_os_str() != "-" => {
                let name = path.display().to_string();
                let sql = read_script(File::open(path)).map_err(|error| error.at(&name))?;
                texts.push(Text {
                    name: Some(name),
                    sql,
                });
            }
            None if !self.statements.is_empty() => {}
            None if std::io::stdin().is_terminal() => return Err(nothing_given()),
            given => {
                let sql = read_script(Ok(std::io::stdin()))
                    .map_err(|error| error.at("standard input"))?;
                if given.is_none() && sql.trim().is_empty() {
                    return Err(nothing_given());
                }
                texts.push(Text { name: None, sql });
            }
        }
        texts.extend(self.statements.iter().map(|sql| Text {
            name: None,
            sql: sql.clone(),
        }));
        Ok(texts)
    }

    /// `None` if this rank has no script of its own to read. It needs none, since only rank 0 runs statements.
    pub(super) fn read_as_follower(&self) -> Option<Vec<Text>> {
        let (sender, receiver) = channel();
        let sources = self.clone();
        std::thread::spawn(move || sender.send(sources.read()));
        let texts = receiver.recv_timeout(FOLLOWER_PATIENCE).ok()?.ok()?;
        let lacks_input = self
            .script
            .as_ref()
            .is_some_and(|path| path.as_os_str() == "-")
            && texts[0].sql.is_empty();
        if lacks_input { None } else { Some(texts) }
    }

    /// What this rank was told to do. `flags` are those that decide what the statements mean.
    pub(super) fn assignment(
        &self,
        texts: Option<&[Text]>,
        variables: &[(String, String)],
        flags: &serde_json::Value,
    ) -> Assignment {
        let digest_of_texts = |texts: &[Text]| {
            let is_used = |name: &str| {
                texts
                    .iter()
                    .any(|text| text.sql.contains(&format!("${{{name}}}")))
            };
            let used: Vec<_> = variables.iter().filter(|(name, _)| is_used(name)).collect();
            digest_of(&json!([
                texts.iter().map(|text| &text.sql).collect::<Vec<_>>(),
                used,
                flags
            ]))
        };
        let path = self.script.as_ref().map(|path| path.to_string_lossy());
        let is_given = path.is_some() || !self.statements.is_empty();
        Assignment {
            spelling: is_given
                .then(|| digest_of(&json!([path, self.statements, variables, flags]))),
            content: texts.map(digest_of_texts),
        }
    }
}
