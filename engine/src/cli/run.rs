//! `tideload run`.

use std::fs::File;
use std::io::{IsTerminal, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tideload_formats::{Error, ErrorKind, Result};
use tideload_planner::ast::Located;
use tideload_planner::{MAX_SCRIPT_BYTES, parse_script};

use super::launch::{Common, Console};
use super::terminal::Terminal;
use crate::cluster::{Cluster, usage};
use crate::session::{Interruption, Session};

pub(super) const EXAMPLES: &str = "Examples:
  tideload run load.sql
  tideload run -e 'SELECT count(*) FROM trips' --format json
  tideload run load.sql --var day=2031-05-06 --set max_filter_ratio=0.01 --report loads.jsonl
  tideload run load.sql -w 16 -n 4 -p 0 -h hosts.txt    (and -p 1, 2, 3 on the other hosts)

Exit status: 0; 1 if a statement failed; 2 for a wrong call; 75 if running it again may work.";

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A file of statements, or - for standard input
    script: Option<PathBuf>,
    /// Statements to run, after those of the script
    #[arg(short = 'e', long = "execute", value_name = "SQL", allow_hyphen_values = true)]
    statements: Vec<String>,
    #[command(flatten)]
    console: Console,
    #[command(flatten)]
    pub common: Common,
}

/// A text of statements, with what messages call it.
struct Script {
    name: Option<String>,
    statements: Vec<Located>,
}

pub(super) fn run(arguments: Arguments) -> Result<()> {
    let run_all = |scripts: Vec<Script>, session: &mut Session, terminal: &mut Terminal| {
        exit_when_broken(session.engine.cluster());
        session.interruption = Interruption::on_signals()?;
        scripts.iter().try_for_each(|script| script.run(session, terminal))
    };
    arguments.common.lead(arguments.console.format, || read_scripts(&arguments), run_all)
}

/// A statement that waits on a store does not notice that the cluster has broken. A load survives being cut off at
/// any point, so this process ends without it.
fn exit_when_broken(cluster: Arc<Cluster>) {
    std::thread::spawn(move || {
        if let Err(error) = cluster.ended() {
            drop(cluster);
            std::thread::sleep(Duration::from_secs(8));
            std::process::exit(super::complain(&error).into());
        }
    });
}

fn read_scripts(arguments: &Arguments) -> Result<Vec<Script>> {
    let mut texts = Vec::new();
    match &arguments.script {
        Some(path) if path.as_os_str() != "-" => {
            let name = path.display().to_string();
            texts.push((read_script(File::open(path)).map_err(|error| error.at(&name))?, Some(name)));
        }
        None if !arguments.statements.is_empty() => {}
        None if std::io::stdin().is_terminal() => {
            return Err(usage("give a script, - for standard input, or -e with statements"));
        }
        _ => texts.push((read_script(Ok(std::io::stdin())).map_err(|error| error.at("standard input"))?, None)),
    }
    texts.extend(arguments.statements.iter().map(|text| (text.clone(), None)));
    if arguments.script.is_none() && arguments.statements.is_empty() && texts[0].0.trim().is_empty() {
        return Err(usage("give a script, - for standard input, or -e with statements"));
    }
    let parse = |(text, name): (String, Option<String>)| match (parse_script(&text, &arguments.console.variables), name)
    {
        (Err(error), Some(name)) => Err(error.at(name)),
        (statements, name) => Ok(Script { name, statements: statements? }),
    };
    texts.into_iter().map(parse).collect()
}

fn read_script(input: std::io::Result<impl Read>) -> Result<String> {
    let mut bytes = Vec::new();
    // One byte past the limit is enough for the parser to refuse it.
    input.and_then(|input| input.take(MAX_SCRIPT_BYTES as u64 + 1).read_to_end(&mut bytes)).map_err(usage)?;
    if bytes.len() > MAX_SCRIPT_BYTES {
        return Err(Error::new(
            ErrorKind::Syntax,
            format_args!("a script is at most {} MiB long", MAX_SCRIPT_BYTES >> 20),
        ));
    }
    String::from_utf8(bytes)
        .map_err(|error| Error::new(ErrorKind::Syntax, format_args!("save the script as UTF-8: {error}")))
}

impl Script {
    fn run(&self, session: &mut Session, terminal: &mut Terminal) -> Result<()> {
        for Located { line, statement, .. } in &self.statements {
            let outcome = session.interruption.check().and_then(|()| session.execute(statement, terminal));
            outcome.map_err(|error| match &self.name {
                Some(name) => error.at(format_args!("{name}:{line}")),
                None if self.statements.len() > 1 && *line > 1 => error.at(format_args!("statement at line {line}")),
                None => error,
            })?;
        }
        Ok(())
    }
}
