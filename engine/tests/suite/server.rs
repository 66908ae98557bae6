//! `tideload serve`, through a minimal MySQL client, and the log that `-v` turns on.

use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Child;
use std::time::{Duration, Instant};

use mysql_common::constants::{CapabilityFlags, Command};
use mysql_common::scramble::scramble_native;
use serde_json::Value;

use crate::sandbox::{Outcome, Sandbox, wait};

/// No test waits this long. It only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(120);
const PASSWORD: &str = "password-of-root";

// The first byte of an answer says what kind of packet it is.
const OK_HEADER: u8 = 0x00;
const EOF_HEADER: u8 = 0xfe;
const ERROR_HEADER: u8 = 0xff;
/// The byte that stands for NULL in a row.
const NULL: u8 = 0xfb;

/// Calls `probe` until it gives a value.
#[track_caller]
fn until<T>(mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "the condition never held");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Connects to an address that the test's own server has logged.
fn connect(address: &Value) -> TcpStream {
    let stream = TcpStream::connect(address.as_str().unwrap()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

/// A server on free ports of loopback. Dropping it kills the process.
struct Server {
    process: Child,
    /// The `listening` event, which has the addresses.
    listening: Value,
    sandbox: Sandbox,
}

impl Server {
    fn start(flags: &[&str]) -> Self {
        let sandbox = Sandbox::new();
        sandbox.write("in/rows.tsv", "2\ttwo\n3\t\\N\n");
        let process = sandbox
            .command()
            .args(["serve", "-w", "2"])
            .args(["--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0"])
            .arg("--local-root")
            .arg(sandbox.path("in"))
            .args(flags)
            .env("TIDELOAD_PASSWORD", PASSWORD)
            .stderr(File::create(sandbox.path("server.log")).unwrap())
            .spawn()
            .unwrap();
        let mut server = Self {
            process,
            listening: Value::Null,
            sandbox,
        };
        server.listening = until(|| {
            let ended = server.process.try_wait().unwrap();
            assert!(ended.is_none(), "the server ended: {}", server.log());
            server.events("listening").pop()
        });
        server
    }

    fn log(&self) -> String {
        let bytes = std::fs::read(self.sandbox.path("server.log")).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Returns the events of this name that the server has logged so far.
    fn events(&self, name: &str) -> Vec<Value> {
        let mut events = Vec::new();
        for line in self.log().lines() {
            if let Ok(event) = serde_json::from_str::<Value>(line)
                && event["event"] == name
            {
                events.push(event);
            }
        }
        events
    }

    fn log_in(&self, password: &str) -> Result<Client, ErrorPacket> {
        let mut client = Client {
            stream: connect(&self.listening["address"]),
            sequence: 0,
        };
        client.log_in(password)?;
        Ok(client)
    }

    /// Returns the whole HTTP response for a path, with its headers.
    fn get(&self, path: &str) -> String {
        let mut stream = connect(&self.listening["metrics"]);
        let request = format!("GET {path} HTTP/1.0\r\nConnection: close\r\n\r\n");
        stream.write_all(request.as_bytes()).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    /// Sends SIGTERM, and checks that the server stops in good order.
    fn stop(&mut self) {
        let id = libc::pid_t::try_from(self.process.id()).unwrap();
        // SAFETY: kill takes only numbers. The child has not been waited for, so the id is its own.
        let sent = unsafe { libc::kill(id, libc::SIGTERM) };
        assert_eq!(sent, 0);
        let status = until(|| self.process.try_wait().unwrap());
        assert_eq!(status.code(), Some(0), "{}", self.log());
        assert_eq!(self.events("stopped").len(), 1, "{}", self.log());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Err(error) = self.process.kill().and_then(|()| self.process.wait()) {
            eprintln!("cannot end the server: {error}");
        }
    }
}

#[derive(Debug)]
struct ErrorPacket {
    number: u16,
    sql_state: String,
    message: String,
}

/// Just enough of a MySQL client for short statements and short values.
#[derive(Debug)]
struct Client {
    stream: TcpStream,
    /// The number of the next packet, in either direction.
    sequence: u8,
}

impl Client {
    /// Sends a packet: its length in three bytes, its number, and its payload.
    fn send(&mut self, payload: &[u8]) {
        let length = u32::try_from(payload.len()).unwrap();
        let mut packet = length.to_le_bytes()[..3].to_vec();
        packet.push(self.sequence);
        packet.extend_from_slice(payload);
        self.stream.write_all(&packet).unwrap();
        self.sequence = self.sequence.wrapping_add(1);
    }

    fn receive(&mut self) -> Result<Vec<u8>, ErrorPacket> {
        let mut header = [0; 4];
        self.stream.read_exact(&mut header).unwrap();
        assert_eq!(header[3], self.sequence, "a packet has the wrong number");
        self.sequence = self.sequence.wrapping_add(1);
        let length = u32::from_le_bytes([header[0], header[1], header[2], 0]);
        let mut payload = vec![0; length as usize];
        self.stream.read_exact(&mut payload).unwrap();
        if payload[0] != ERROR_HEADER {
            return Ok(payload);
        }
        assert_eq!(payload[3], b'#');
        Err(ErrorPacket {
            number: u16::from_le_bytes([payload[1], payload[2]]),
            sql_state: text(&payload[4..9]),
            message: text(&payload[9..]),
        })
    }

    fn log_in(&mut self, password: &str) -> Result<(), ErrorPacket> {
        let greeting = self.receive()?;
        assert_eq!(greeting[0], 10, "the version of the protocol");
        // The server's version ends with a zero. Then come the connection's id in 4 bytes, 8 bytes
        // of the nonce, 19 bytes of other fields, and the last 12 bytes of the nonce.
        let version_end = greeting.iter().position(|byte| *byte == 0).unwrap();
        let fields = &greeting[version_end + 1..];
        let nonce = [&fields[4..12], &fields[31..43]].concat();
        let proof = scramble_native(&nonce, password.as_bytes()).unwrap();

        let capabilities =
            CapabilityFlags::CLIENT_PROTOCOL_41 | CapabilityFlags::CLIENT_SECURE_CONNECTION;
        let longest_packet: u32 = 1 << 20;
        let utf8mb4 = 46;
        let reserved = [0; 23];
        let mut response = capabilities.bits().to_le_bytes().to_vec();
        response.extend_from_slice(&longest_packet.to_le_bytes());
        response.push(utf8mb4);
        response.extend_from_slice(&reserved);
        response.extend_from_slice(b"root\0");
        response.push(proof.len() as u8);
        response.extend_from_slice(&proof);
        self.send(&response);
        assert_eq!(self.receive()?[0], OK_HEADER);
        Ok(())
    }

    /// Runs a statement, and returns its rows, with a tab between the values.
    fn query(&mut self, sql: &str) -> Result<Vec<String>, ErrorPacket> {
        let mut command = vec![Command::COM_QUERY as u8];
        command.extend_from_slice(sql.as_bytes());
        self.sequence = 0;
        self.send(&command);

        let first = self.receive()?;
        let mut rows = Vec::new();
        if first[0] == OK_HEADER {
            return Ok(rows);
        }
        let columns = first[0];
        for _ in 0..columns {
            let definition = self.receive()?;
            assert!(definition.starts_with(b"\x03def"));
        }
        assert_eq!(self.receive()?[0], EOF_HEADER);
        loop {
            let packet = self.receive()?;
            if packet[0] == EOF_HEADER {
                return Ok(rows);
            }
            rows.push(parse_row(&packet));
        }
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8(bytes.to_vec()).unwrap()
}

/// Each value follows its length. That is one byte, or else the byte 0xfc and two more.
fn parse_row(mut packet: &[u8]) -> String {
    let mut values = Vec::new();
    while !packet.is_empty() {
        let first = packet[0];
        packet = &packet[1..];
        if first == NULL {
            values.push("NULL".to_owned());
            continue;
        }
        let mut length = usize::from(first);
        if first == 0xfc {
            length = usize::from(u16::from_le_bytes([packet[0], packet[1]]));
            packet = &packet[2..];
        }
        values.push(text(&packet[..length]));
        packet = &packet[length..];
    }
    values.join("\t")
}

/// Waits until the job of a label has ended, and returns its row of SHOW LOAD.
fn wait_for_job(client: &mut Client, label: &str) -> String {
    let show_load = format!("SHOW LOAD WHERE LABEL = '{label}'");
    until(|| {
        let job = client.query(&show_load).unwrap().remove(0);
        if job.contains("\tFINISHED\t") || job.contains("\tCANCELLED\t") {
            return Some(job);
        }
        None
    })
}

#[test]
fn a_client_inserts_queues_a_load_and_selects() {
    let mut server = Server::start(&[]);
    let mut client = server.log_in(PASSWORD).unwrap();
    client
        .query("CREATE TABLE t (id INT, name STRING)")
        .unwrap();
    client.query("INSERT INTO t VALUES (1, 'one')").unwrap();
    let load = "LOAD LABEL first (DATA INFILE('in/rows.tsv') INTO TABLE t)";
    client.query(load).unwrap();
    let job = wait_for_job(&mut client, "first");
    assert!(job.contains("\tFINISHED\t"), "{job}");
    let rows = client.query("SELECT * FROM t ORDER BY id").unwrap();
    assert_eq!(rows, ["1\tone", "2\ttwo", "3\tNULL"]);

    // A job is FINISHED in the catalog a moment before it is counted.
    until(|| {
        let mut ended = server.events("job_ended").into_iter();
        ended.find(|event| event["label"] == "first")
    });
    let metrics = server.get("/metrics");
    assert!(
        metrics.contains("application/openmetrics-text"),
        "{metrics}"
    );
    let samples = [
        "tideload_cluster_up 1",
        "tideload_connections 1",
        "tideload_jobs_pending 0",
        "tideload_jobs_loading 0",
        "tideload_loads_finished_total 2",
        "tideload_loads_failed_total 0",
        "tideload_rows_loaded_total 3",
        "tideload_rows_filtered_total 0",
        "tideload_clients_refused_total 0",
    ];
    for sample in samples {
        assert!(metrics.contains(&format!("\n{sample}\n")), "{metrics}");
    }
    assert!(metrics.contains("\ntideload_input_bytes_total "));
    assert!(metrics.contains("\ntideload_output_bytes_total "));
    assert!(server.get("/health").ends_with("\r\n\r\nok\n"));

    server.stop();
    for line in server.log().lines() {
        let is_event = line.starts_with(r#"{"time":"#);
        assert!(is_event, "without -v there are only events: {line}");
    }
}

#[test]
fn a_wrong_statement_gets_an_error_packet_and_the_connection_goes_on() {
    let mut server = Server::start(&[]);
    let mut client = server.log_in(PASSWORD).unwrap();

    let error = client.query("SELEKT 1").unwrap_err();
    assert_eq!(error.number, 1064, "{error:?}");
    assert_eq!(error.sql_state, "42000");

    let error = client.query("SELECT * FROM missing").unwrap_err();
    assert_eq!(error.number, 1146, "{error:?}");
    let warnings = client.query("SHOW WARNINGS").unwrap();
    assert_eq!(warnings, [format!("Error\t1105\t{}", error.message)]);

    assert_eq!(client.query("SELECT 1 + 1").unwrap(), ["2"]);
    server.stop();
}

#[test]
fn a_wrong_password_is_refused_and_counted() {
    let mut server = Server::start(&[]);
    let error = server.log_in("another").unwrap_err();
    assert_eq!(error.number, 1045);
    assert_eq!(error.message, "Access denied for user 'root'");
    assert_eq!(server.events("client_refused")[0]["code"], 1045);
    let metrics = server.get("/metrics");
    assert!(metrics.contains("\ntideload_clients_refused_total 1\n"));
    server.stop();
}

#[test]
fn the_fullest_log_has_the_events_but_no_statement_and_no_password() {
    let mut server = Server::start(&["-vvv"]);
    let mut client = server.log_in(PASSWORD).unwrap();
    client.query("SELECT 'confidential'").unwrap();
    client.query("SELECT * FROM confidential").unwrap_err();
    client.query("SELEKT 'confidential'").unwrap_err();
    server.stop();

    let log = server.log();
    assert!(log.contains("statement finished"), "{log}");
    assert!(log.contains("statement failed"), "{log}");
    assert!(!log.contains("confidential"), "{log}");
    assert!(!log.contains(PASSWORD), "{log}");
}

fn run_with_filter(sandbox: &Sandbox, filter: &str) -> Outcome {
    let mut command = sandbox.prepare("", "SELECT 1");
    wait(command.env("TIDELOAD_LOG", filter).spawn().unwrap())
}

#[test]
fn v_logs_each_statement_without_its_text() {
    let sandbox = Sandbox::new();
    let sql = "SELECT 'confidential' AS word";
    sandbox.run("", sql).ok();
    let quiet = sandbox.run("", sql).ok();
    assert_eq!(quiet.stderr, "");

    let verbose = sandbox.run("-v", sql).ok();
    assert_eq!(verbose.stdout, quiet.stdout);
    let log = verbose.stderr;
    assert!(log.contains(r#"statement started kind="SELECT""#), "{log}");
    assert!(log.contains("statement finished"), "{log}");
    assert!(!log.contains("confidential"), "{log}");
    assert!(!log.contains("DEBUG"), "{log}");
}

#[test]
fn the_variable_filters_the_log() {
    let sandbox = Sandbox::new();
    for filter in ["info", "tideload::statement=info"] {
        let log = run_with_filter(&sandbox, filter).ok().stderr;
        assert!(log.contains("statement started"), "{filter}: {log}");
    }
    for filter in ["", "off", "info,tideload::statement=off"] {
        let log = run_with_filter(&sandbox, filter).ok().stderr;
        assert!(!log.contains("statement started"), "{filter}: {log}");
    }
    run_with_filter(&sandbox, "tideload=loud").fails(2, "TIDELOAD_LOG");
}

#[test]
fn spawned_processes_log_too() {
    let sandbox = Sandbox::new();
    let log = sandbox
        .run("--verbose --spawn 2 -w 1", "SELECT 1")
        .ok()
        .stderr;
    assert!(
        log.contains("connected to the other processes process=1"),
        "{log}"
    );
}
