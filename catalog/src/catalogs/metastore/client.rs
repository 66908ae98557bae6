//! Calls to a Hive Metastore. Each has a connection of its own, so none lies idle through a long load.

use std::io::{self, BufReader, BufWriter};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use thrift::protocol::{
    TBinaryInputProtocol, TBinaryOutputProtocol, TInputProtocol, TMessageIdentifier, TMessageType,
    TOutputProtocol,
};
use tideload_base::{Error, ErrorKind, Properties, Result, TableName};
use url::Url;

use super::numbers::{database, partition, table};
use super::wire::{Fields, Parameters, Wire};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(45);
const LOCK_TIMEOUT: Duration = Duration::from_secs(50);
/// One call carries at most this many partitions.
const PARTITIONS_IN_CALL: usize = 300;
/// A reply has its value in this field, or an exception in another.
const RESULT: i16 = 0;

/// The addresses of one metastore.
pub(super) struct Client {
    uris: Vec<Url>,
    /// We act as this user.
    pub user: String,
}

/// Makes a structure whose fields are numbered from 1, as the arguments of a call are.
fn in_order<const N: usize>(values: [Wire; N]) -> Fields {
    Fields((1..).zip(values).collect())
}

fn database_of(name: &TableName) -> Wire {
    name.database().name.as_str().into()
}

fn table_of(name: &TableName) -> Wire {
    name.table.as_str().into()
}

fn connect(uri: &Url) -> io::Result<TcpStream> {
    let mut outcome = Err(io::Error::other("its name has no address"));
    for address in uri.socket_addrs(|| Some(9083))? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
    }
    let stream = outcome?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(ANSWER_TIMEOUT))?;
    stream.set_write_timeout(Some(ANSWER_TIMEOUT))?;
    Ok(stream)
}

fn exchange(stream: &TcpStream, method: &str, arguments: &Fields) -> thrift::Result<Fields> {
    let mut output = TBinaryOutputProtocol::new(BufWriter::new(stream), true);
    output.write_message_begin(&TMessageIdentifier::new(method, TMessageType::Call, 0))?;
    arguments.write(&mut output)?;
    output.write_message_end()?;
    output.flush()?;
    let mut input = TBinaryInputProtocol::new(BufReader::new(stream), true);
    if input.read_message_begin()?.message_type == TMessageType::Exception {
        return Err(thrift::Error::read_application_error_from_in_protocol(&mut input)?.into());
    }
    Fields::read(&mut input, 0)
}

impl Client {
    /// It sends nothing.
    pub(super) fn new(properties: &Properties) -> Result<Self> {
        let mut uris = Vec::new();
        for uri in properties.get("uri").unwrap_or_default().split(',') {
            let is_valid =
                |url: &Url| url.scheme() == "thrift" && url.has_host() && url.password().is_none();
            let Some(url) = Url::parse(uri.trim()).ok().filter(is_valid) else {
                return Err(Error::statement(
                    "hive.metastore.uris is thrift://host:9083, or several such with commas between",
                ));
            };
            tideload_stores::check_allowed(url.as_str())?;
            uris.push(url);
        }
        let of_process = || {
            std::env::var("HADOOP_USER_NAME")
                .or(std::env::var("USER"))
                .unwrap_or("tideload".to_owned())
        };
        let user = properties
            .get("hadoop.username")
            .map_or_else(of_process, str::to_owned);
        Ok(Self { uris, user })
    }

    fn error(&self, kind: ErrorKind, what: std::fmt::Arguments) -> Error {
        let uris: Vec<&str> = self.uris.iter().map(Url::as_str).collect();
        Error::new(
            kind,
            format_args!("the metastore at {} {what}", uris.join(",")),
        )
    }

    fn explain(&self, error: thrift::Error) -> Error {
        match error {
            thrift::Error::Application(error) => self.error(
                ErrorKind::Storage,
                format_args!("refused a call: {}", error.message),
            ),
            thrift::Error::Transport(error) => self.error(
                ErrorKind::Unavailable,
                format_args!(
                    "gave no answer ({}). It must speak plain Thrift, without Kerberos or TLS",
                    error.message
                ),
            ),
            other => self.error(
                ErrorKind::Unavailable,
                format_args!("gave an answer that is not a metastore's: {other}"),
            ),
        }
    }

    /// Returns the reply, or `None` if that is the exception in the field `expected`.
    fn try_call(
        &self,
        method: &str,
        arguments: Fields,
        expected: Option<i16>,
    ) -> Result<Option<Fields>> {
        let mut stream = Err(io::Error::other("it has no address"));
        for uri in &self.uris {
            stream = stream.or_else(|_| connect(uri));
        }
        let stream = stream.map_err(|error| {
            self.error(
                ErrorKind::Unavailable,
                format_args!("cannot be reached: {error}"),
            )
        })?;
        let no_groups: &[String] = &[];
        let identity = in_order([self.user.as_str().into(), no_groups.into()]);
        exchange(&stream, "set_ugi", &identity).map_err(|error| self.explain(error))?;
        let reply = exchange(&stream, method, &arguments).map_err(|error| self.explain(error))?;
        match reply.0.keys().find(|field| **field != RESULT) {
            None => Ok(Some(reply)),
            Some(field) if Some(*field) == expected => Ok(None),
            Some(field) => {
                let message = reply.part(*field).text(1);
                let first_line = message.lines().next().unwrap_or_default();
                Err(self.error(
                    ErrorKind::Storage,
                    format_args!("refused {method}: {first_line}"),
                ))
            }
        }
    }

    fn call<const N: usize>(&self, method: &str, arguments: [Wire; N]) -> Result<Fields> {
        Ok(self
            .try_call(method, in_order(arguments), None)?
            .unwrap_or_default())
    }

    /// Returns false for the call's first exception, which says that its object is already there, or
    /// already gone.
    fn change<const N: usize>(&self, method: &str, arguments: [Wire; N]) -> Result<bool> {
        Ok(self
            .try_call(method, in_order(arguments), Some(1))?
            .is_some())
    }

    fn names<const N: usize>(&self, method: &str, arguments: [Wire; N]) -> Result<Vec<String>> {
        let mut names = self.call(method, arguments)?.texts(RESULT);
        names.sort();
        Ok(names)
    }

    pub(super) fn databases(&self) -> Result<Vec<String>> {
        self.names("get_all_databases", [])
    }

    pub(super) fn database_location(&self, name: &str) -> Result<String> {
        Ok(self
            .call("get_database", [name.into()])?
            .part(RESULT)
            .text(database::LOCATION))
    }

    pub(super) fn create_database(&self, name: &str, location: Option<&str>) -> Result<bool> {
        let mut entry = Fields::default()
            .with(database::NAME, name)
            .with(database::PARAMETERS, &Parameters::new());
        if let Some(location) = location {
            entry = entry.with(database::LOCATION, location);
        }
        self.change("create_database", [entry.into()])
    }

    pub(super) fn drop_database(&self, name: &str) -> Result<()> {
        let deletes_files = Wire::Bool(false);
        let cascades = Wire::Bool(false);
        self.change("drop_database", [name.into(), deletes_files, cascades])
            .map(drop)
    }

    pub(super) fn tables(&self, database: &str) -> Result<Vec<String>> {
        self.names("get_all_tables", [database.into()])
    }

    pub(super) fn table(&self, name: &TableName) -> Result<Option<Fields>> {
        const NO_SUCH_TABLE: i16 = 2;
        let request = in_order([database_of(name), table_of(name)]);
        let reply = self.try_call(
            "get_table_req",
            in_order([request.into()]),
            Some(NO_SUCH_TABLE),
        )?;
        Ok(reply.map(|reply| reply.part(RESULT).part(1)))
    }

    pub(super) fn create_table(&self, entry: Fields) -> Result<bool> {
        self.change(
            "create_table",
            [entry.with(table::OWNER, self.user.as_str()).into()],
        )
    }

    pub(super) fn drop_table(&self, name: &TableName, deletes_files: bool) -> Result<bool> {
        self.change(
            "drop_table",
            [database_of(name), table_of(name), Wire::Bool(deletes_files)],
        )
    }

    /// Replaces a table's entry. `conditions` are further settings of the call.
    pub(super) fn alter_table(
        &self,
        name: &TableName,
        entry: Fields,
        conditions: Parameters,
    ) -> Result<()> {
        let arguments = [
            database_of(name),
            table_of(name),
            entry.into(),
            context(conditions),
        ];
        self.call("alter_table_with_environment_context", arguments)
            .map(drop)
    }

    pub(super) fn partitions(&self, name: &TableName) -> Result<Vec<Fields>> {
        let no_limit = Wire::Short(-1);
        let names = self.names(
            "get_partition_names",
            [database_of(name), table_of(name), no_limit],
        )?;
        let mut entries = Vec::new();
        for some in names.chunks(PARTITIONS_IN_CALL) {
            let arguments = [database_of(name), table_of(name), some.into()];
            entries.extend(
                self.call("get_partitions_by_names", arguments)?
                    .parts(RESULT),
            );
        }
        Ok(entries)
    }

    /// Adds those of the partitions that are not there yet.
    pub(super) fn add_partitions(&self, name: &TableName, entries: &[Fields]) -> Result<()> {
        for some in entries.chunks(PARTITIONS_IN_CALL) {
            let if_not_exists = Wire::Bool(true);
            let needs_result = Wire::Bool(false);
            let request = in_order([
                database_of(name),
                table_of(name),
                some.to_vec().into(),
                if_not_exists,
                needs_result,
            ]);
            // If another writer adds one at the same moment, the call fails, and the next skips that one.
            if self
                .call("add_partitions_req", [request.clone().into()])
                .is_err()
            {
                self.call("add_partitions_req", [request.into()])?;
            }
        }
        Ok(())
    }

    pub(super) fn alter_partitions(&self, name: &TableName, entries: &[Fields]) -> Result<()> {
        for some in entries.chunks(PARTITIONS_IN_CALL) {
            let arguments = [
                database_of(name),
                table_of(name),
                some.to_vec().into(),
                context(Parameters::new()),
            ];
            self.call("alter_partitions_with_environment_context", arguments)?;
        }
        Ok(())
    }

    /// Forgets a partition, and leaves its directory.
    pub(super) fn drop_partition(&self, name: &TableName, entry: &Fields) -> Result<()> {
        let values = entry.texts(partition::VALUES);
        let deletes_files = Wire::Bool(false);
        self.change(
            "drop_partition",
            [
                database_of(name),
                table_of(name),
                values[..].into(),
                deletes_files,
            ],
        )
        .map(drop)
    }

    /// Takes the lock that Iceberg's writers hold while they commit a table.
    pub(super) fn lock(&self, name: &TableName) -> Result<Lock<'_>> {
        const EXCLUSIVE: Wire = Wire::Int(3);
        const OF_TABLE: Wire = Wire::Int(2);
        const ACQUIRED: i64 = 1;
        const WAITING: i64 = 2;
        let component = in_order([EXCLUSIVE, OF_TABLE, database_of(name), table_of(name)]);
        // Its fields 3 to 5 tell SHOW LOCKS the user, the host and the program.
        let request = in_order([vec![component].into()])
            .with(3, self.user.as_str())
            .with(4, "unknown")
            .with(5, "Tideload");
        let mut response = self.call("lock", [request.into()])?.part(RESULT);
        let lock = Lock {
            client: self,
            id: response.number(1),
        };
        let began = Instant::now();
        while response.number(2) == WAITING && began.elapsed() < LOCK_TIMEOUT {
            std::thread::sleep(
                (began.elapsed() / 4).clamp(Duration::from_millis(20), Duration::from_secs(1)),
            );
            response = self.call("check_lock", [lock.request()])?.part(RESULT);
        }
        if response.number(2) != ACQUIRED {
            return Err(self.error(
                ErrorKind::Unavailable,
                format_args!("keeps {name} locked for another writer"),
            ));
        }
        Ok(lock)
    }
}

/// Without this, the metastore would list a table's files to count them.
fn context(mut settings: Parameters) -> Wire {
    settings.insert("DO_NOT_UPDATE_STATS".to_owned(), "true".to_owned());
    in_order([(&settings).into()]).into()
}

/// A lock, or a place in the queue for one. The metastore takes back one whose holder has died.
pub(super) struct Lock<'a> {
    client: &'a Client,
    id: i64,
}

impl Lock<'_> {
    fn request(&self) -> Wire {
        in_order([Wire::Long(self.id)]).into()
    }

    /// Fails if the metastore has taken the lock back, and otherwise renews it.
    pub(super) fn renew(&self) -> Result<()> {
        let renewed = self.client.call("heartbeat", [self.request()]);
        renewed
            .map(drop)
            .map_err(|error| Error::new(ErrorKind::Unavailable, error))
    }
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.client.call("unlock", [self.request()]) {
            tracing::warn!(
                "lock {} stays until the metastore takes it back: {error}",
                self.id
            );
        }
    }
}
