//! `tideload run`.

use std::sync::Arc;
use std::time::Duration;

use tideload_base::Result;
use tideload_planner::ast::Located;
use tideload_planner::parse_script;

use super::launch::{Common, Console};
use super::script::{Sources, Text};
use super::terminal::Terminal;
use crate::cluster::Cluster;
use crate::context::Interruption;
use crate::session::Session;

pub(super) const EXAMPLES: &str = "Examples:
  tideload run load.sql
  tideload run -e 'SELECT count(*) FROM trips' --format json
  tideload run load.sql --var day=2031-05-06 --set max_filter_ratio=0.01 --report loads.jsonl
  tideload run load.sql -w 16 -n 4 -p 0 -h hosts.txt    (and -p 1, 2, 3 on the other hosts)

Exit status: 0; 1 if a statement failed; 2 for a wrong call; 75 if running it again may work.";

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    sources: Sources,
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
        exit_when_broken(session.context.engine.cluster());
        session.context.interruption = Interruption::on_signals()?;
        scripts
            .iter()
            .try_for_each(|script| script.run(session, terminal))
    };
    let Arguments {
        sources,
        console,
        mut common,
    } = arguments;
    let workers = common.workers()?;
    let mut texts = Ok(Vec::new());
    if workers.is_leader() {
        texts = sources.read();
    }
    if workers.is_ranked_by_launcher && workers.count()? > 1 {
        let flags = common.meaning();
        common.workers.assignment = match &texts {
            Ok(texts) if workers.is_leader() => {
                sources.assignment(Some(texts), &console.variables, &flags)
            }
            Ok(_) => sources.assignment(
                sources.read_as_follower().as_deref(),
                &console.variables,
                &flags,
            ),
            // The others must hear this error, and no other.
            Err(_) => Default::default(),
        };
    }
    common.lead(
        console.format,
        || parse(texts?, &console.variables),
        run_all,
    )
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

fn parse(texts: Vec<Text>, variables: &[(String, String)]) -> Result<Vec<Script>> {
    let mut scripts = Vec::new();
    for Text { name, sql } in texts {
        let statements = parse_script(&sql, variables).map_err(|error| match &name {
            Some(name) => error.at(name),
            None => error,
        })?;
        scripts.push(Script { name, statements });
    }
    Ok(scripts)
}

impl Script {
    fn run(&self, session: &mut Session, terminal: &mut Terminal) -> Result<()> {
        for Located {
            line, statement, ..
        } in &self.statements
        {
            let outcome = session
                .context
                .interruption
                .check()
                .and_then(|()| session.execute(statement, terminal));
            outcome.map_err(|error| match &self.name {
                Some(name) => error.at(format_args!("{name}:{line}")),
                None if self.statements.len() > 1 && *line > 1 => {
                    error.at(format_args!("statement at line {line}"))
                }
                None => error,
            })?;
        }
        Ok(())
    }
}
