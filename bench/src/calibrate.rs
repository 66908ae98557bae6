//! Measures what the links, the disks, the store and the cores of a cluster can do.
//!
//! The processes form a ring. Each sends to the next at the same time, as they do in a load, and
//! the results then go round the same ring to process 0.

use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tideload::WorkerFlags;
use tideload_base::Properties;
use tideload_stores::Stores;

use crate::Result;
use crate::hosts::host_of;
use crate::plot_axis::short_number;

const FILE_NAME: &str = "calibration.json";
/// How long each thing is measured.
const TRIAL: Duration = Duration::from_millis(1500);
/// A link may carry a burst at first, so this much of its trial is not counted.
const RUN_UP: Duration = Duration::from_millis(300);
const BLOCK_BYTES: usize = 1 << 20;
const FILE_BYTES: usize = 32 << 20;
/// No process takes longer than this to measure, so a silent one is lost.
const SILENCE_LIMIT: Duration = Duration::from_secs(300);
/// In the stream from one process to the next, zeros are measured, and this byte ends them.
const END_OF_TRIAL: u8 = 1;

/// `calibration.json`. Its keys are a public interface.
#[derive(Serialize, Deserialize)]
pub(crate) struct Calibration {
    pub processes: Vec<Measured>,
}

/// What one process can do while all the others do the same. The rates are bytes a second.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Measured {
    pub address: String,
    /// What it receives from the process before it.
    pub link: f64,
    /// What it writes and syncs in its spill folder.
    pub disk: f64,
    /// What it writes to the store.
    pub store: f64,
    /// What one of its threads hashes.
    pub core: f64,
    /// What all its threads hash, over what one does.
    pub cores: f64,
}

/// What the weakest host can do, with all its processes.
#[derive(Clone, Copy)]
pub(crate) struct Ceilings {
    pub link: f64,
    pub store: f64,
    pub cores: f64,
    /// Whether the calibration had only one host.
    pub is_one_host: bool,
}

impl Calibration {
    /// Reads the calibration in a sweep's directory, if there is one.
    pub(crate) fn find(out: &Path) -> Result<Option<Self>> {
        let path = out.join(FILE_NAME);
        if !path.exists() {
            return Ok(None);
        }
        let calibration: Self = serde_json::from_slice(&std::fs::read(&path)?)
            .map_err(|error| format!("{}: {error}", path.display()))?;
        let is_sound = |own: &Measured| own.link > 0.0 && own.store > 0.0 && own.cores > 0.0;
        if calibration.processes.is_empty() || !calibration.processes.iter().all(is_sound) {
            return Err(format!("{} needs a process, and rates above 0", path.display()).into());
        }
        Ok(Some(calibration))
    }

    pub(crate) fn ceilings(&self) -> Ceilings {
        let mut ceilings = Ceilings {
            link: f64::MAX,
            store: f64::MAX,
            cores: f64::MAX,
            is_one_host: true,
        };
        for own in &self.processes {
            let is_neighbour = |other: &&Measured| host_of(&other.address) == host_of(&own.address);
            let neighbours: Vec<&Measured> = self.processes.iter().filter(is_neighbour).collect();
            ceilings.is_one_host &= neighbours.len() == self.processes.len();
            ceilings.link = ceilings.link.min(own.link);
            ceilings.store = ceilings
                .store
                .min(neighbours.iter().map(|other| other.store).sum());
            ceilings.cores = ceilings
                .cores
                .min(neighbours.iter().map(|other| other.cores).sum());
        }
        ceilings
    }
}

/// The connections to the two neighbours in the ring.
struct Ring {
    next: TcpStream,
    previous: TcpStream,
}

/// Tries something until it works, or until the time is up.
fn keep_trying<T>(patience: Duration, mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let deadline = Instant::now() + patience;
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => thread::sleep(Duration::from_millis(20)),
            outcome => return outcome,
        }
    }
}

impl Ring {
    fn join(listener: &TcpListener, next_address: &str, patience: Duration) -> Result<Self> {
        let next = keep_trying(patience, || TcpStream::connect(next_address))
            .map_err(|error| format!("cannot connect to {next_address}: {error}"))?;
        listener.set_nonblocking(true)?;
        let (previous, _) = keep_trying(patience, || listener.accept())
            .map_err(|_| "the process before this one has not connected")?;
        previous.set_nonblocking(false)?;
        previous.set_read_timeout(Some(SILENCE_LIMIT))?;
        next.set_write_timeout(Some(SILENCE_LIMIT))?;
        Ok(Self { next, previous })
    }

    fn send_zeros(&self) -> io::Result<()> {
        let began = Instant::now();
        let block = vec![0; BLOCK_BYTES / 16];
        while began.elapsed() < TRIAL {
            (&self.next).write_all(&block)?;
        }
        (&self.next).write_all(&[END_OF_TRIAL])
    }

    /// Returns the rate at which the zeros came, and the bytes that came with their end.
    fn receive_zeros(&self) -> io::Result<(f64, Vec<u8>)> {
        let mut block = vec![0; BLOCK_BYTES];
        let mut first_at = None;
        let mut counted_from = Instant::now();
        let mut bytes = 0;
        loop {
            let length = (&self.previous).read(&mut block)?;
            if length == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            bytes += length;
            if block[length - 1] != 0 {
                let rest = block[..length]
                    .split(|byte| *byte == END_OF_TRIAL)
                    .nth(1)
                    .unwrap_or_default();
                return Ok((
                    bytes as f64 / counted_from.elapsed().as_secs_f64(),
                    rest.to_vec(),
                ));
            }
            if first_at.get_or_insert_with(Instant::now).elapsed() < RUN_UP {
                counted_from = Instant::now();
                bytes = 0;
            }
        }
    }
}

/// Does some work again and again for one trial. Returns its rate, given the bytes of one round.
fn rate_of(bytes: usize, mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    let began = Instant::now();
    let mut rounds = 0;
    while began.elapsed() < TRIAL {
        work()?;
        rounds += 1;
    }
    Ok((rounds * bytes) as f64 / began.elapsed().as_secs_f64())
}

fn hashing_rate(block: &[u8]) -> f64 {
    let hash = || {
        let mut hasher = DefaultHasher::new();
        hasher.write(block);
        std::hint::black_box(hasher.finish());
        Ok(())
    };
    rate_of(block.len(), hash).expect("hashing cannot fail")
}

fn hashing_rate_of_all_threads(block: &[u8]) -> Result<f64> {
    let count = thread::available_parallelism()?.get();
    thread::scope(|scope| {
        let threads: Vec<_> = (0..count)
            .map(|_| scope.spawn(|| hashing_rate(block)))
            .collect();
        Ok(threads
            .into_iter()
            .filter_map(|thread| thread.join().ok())
            .sum())
    })
}

/// Writes files durably below a location, as a load does, and deletes them again.
fn writing_rate(location: &str, content: &[u8]) -> Result<f64> {
    let stores = Stores::new(Properties::default());
    let folder = stores.absolute(location)?;
    let file = format!(
        "{}/tideload-calibration-{}",
        folder.trim_end_matches('/'),
        fastrand::u64(..)
    );
    let content = bytes::Bytes::copy_from_slice(content);
    rate_of(content.len(), || {
        stores.write(vec![(file.clone(), content.clone())])?;
        Ok(stores
            .at(&file)?
            .delete(std::slice::from_ref(&file), &file)?)
    })
}

/// Measures this process's part of the cluster. Process 0 writes the results of all into `out`.
pub(crate) fn run(out: &Path, store: Option<&str>, flags: &WorkerFlags) -> Result<()> {
    if flags.spawn.is_some() {
        return Err("--spawn stays on this host, which calibrate measures without it".into());
    }
    let (process, mut addresses) = flags.locate()?;
    let Some(own_address) = addresses.get(process) else {
        return Err(format!("-p is {process}, but it must be below -n").into());
    };
    let wanted = if addresses.len() == 1 {
        "127.0.0.1:0"
    } else {
        own_address
    };
    let listener =
        TcpListener::bind(wanted).map_err(|error| format!("cannot listen on {wanted}: {error}"))?;
    if addresses.len() == 1 {
        addresses[0] = listener.local_addr()?.to_string();
    }
    let patience = Duration::from_secs(flags.connect_timeout.into());
    let ring = Ring::join(
        &listener,
        &addresses[(process + 1) % addresses.len()],
        patience,
    )?;
    let (link, mut received) = thread::scope(|scope| {
        let sender = scope.spawn(|| ring.send_zeros());
        let received = ring.receive_zeros()?;
        sender
            .join()
            .expect("sending does not panic")
            .map(|()| received)
    })?;

    let mut content = vec![0; FILE_BYTES];
    fastrand::fill(&mut content);
    let spill_directory = flags.spill_dir.clone().unwrap_or_else(std::env::temp_dir);
    let core = hashing_rate(&content[..BLOCK_BYTES]);
    let own = Measured {
        address: addresses[process].clone(),
        link,
        core,
        cores: hashing_rate_of_all_threads(&content[..BLOCK_BYTES])? / core,
        disk: writing_rate(&spill_directory.to_string_lossy(), &content)?,
        store: writing_rate(store.unwrap_or(&out.to_string_lossy()), &content)?,
    };

    // Process 1 starts the list, and it ends at process 0.
    let mut processes: Vec<Measured> = Vec::new();
    if addresses.len() > 1 && process != 1 {
        (&ring.previous).read_to_end(&mut received)?;
        processes = serde_json::from_slice(&received).map_err(|_| "another process has failed")?;
    }
    if process > 0 {
        processes.push(own);
        serde_json::to_writer(&ring.next, &processes)?;
        return Ok(ring.next.shutdown(Shutdown::Write)?);
    }
    processes.insert(0, own);
    for own in &processes {
        let [link, disk, store] = [own.link, own.disk, own.store].map(short_number);
        println!(
            "{}: link {link}B/s, disk {disk}B/s, store {store}B/s, {:.1} cores",
            own.address, own.cores
        );
    }
    let path = out.join(FILE_NAME);
    std::fs::write(
        &path,
        serde_json::to_vec_pretty(&Calibration { processes })?,
    )?;
    eprintln!("The calibration is {}", path.display());
    Ok(())
}
