//! As much of S3's protocol as a load needs, on loopback. The interop suite has real servers, which need more than
//! Rust to install.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

#[derive(Default)]
pub struct Bucket {
    pub objects: BTreeMap<String, Vec<u8>>,
    /// A request to write a key that holds this text is denied.
    pub denied: Option<&'static str>,
}

/// It has one bucket, and serves until the tests end.
pub struct S3Server {
    address: SocketAddr,
    bucket: Arc<Mutex<Bucket>>,
}

#[derive(Default)]
struct Request {
    method: String,
    key: String,
    query: String,
    range: Option<String>,
    body: Vec<u8>,
}

#[derive(Default)]
struct Reply {
    status: u16,
    /// Each ends with its line break.
    headers: String,
    body: Vec<u8>,
}

impl S3Server {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let bucket: Arc<Mutex<Bucket>> = Arc::default();
        let server = Self {
            address: listener.local_addr().unwrap(),
            bucket: bucket.clone(),
        };
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                let bucket = bucket.clone();
                // A load that has failed may hang up at any time, so an error here means nothing.
                std::thread::spawn(move || serve(stream?, &bucket));
            }
        });
        server
    }

    pub fn bucket(&self) -> MutexGuard<'_, Bucket> {
        self.bucket.lock().unwrap()
    }

    /// The properties that reach it.
    pub fn properties(&self) -> String {
        format!(
            r#""s3.endpoint" = "http://{}", "s3.region" = "us-east-1",
               "s3.access_key" = "key", "s3.secret_key" = "secret""#,
            self.address
        )
    }
}

/// Answers one request, and closes the connection.
fn serve(mut stream: TcpStream, bucket: &Mutex<Bucket>) -> io::Result<()> {
    let request = read_request(&stream)?;
    let reply = answer(&request, &mut bucket.lock().unwrap());
    let head = format!(
        "HTTP/1.1 {} -\r\nConnection: close\r\nETag: \"1\"\r\n\
         Last-Modified: Mon, 01 Jan 2024 00:00:00 GMT\r\nContent-Length: {}\r\n{}\r\n",
        reply.status,
        reply.body.len(),
        reply.headers
    );
    let body = if request.method == "HEAD" {
        &[]
    } else {
        &reply.body[..]
    };
    stream.write_all(&[head.as_bytes(), body].concat())
}

/// Undoes the escapes that the keys of these tests need.
fn unescape(text: &str) -> String {
    text.replace("%2F", "/").replace("%3D", "=")
}

fn read_request(stream: &TcpStream) -> io::Result<Request> {
    let mut reader = BufReader::new(stream);
    let mut request = Request::default();
    for (number, line) in reader.by_ref().lines().enumerate() {
        let line = line?;
        let Some((name, value)) = line.split_once(' ') else {
            break;
        };
        if number == 0 {
            let target = value.trim_end_matches(" HTTP/1.1");
            let (path, query) = target.split_once('?').unwrap_or((target, ""));
            request.method = name.to_owned();
            request.key = unescape(path.splitn(3, '/').nth(2).unwrap_or_default());
            request.query = query.to_owned();
        } else if name == "range:" {
            request.range = Some(value.trim_start_matches("bytes=").to_owned());
        } else if name == "content-length:" {
            request.body = vec![0; value.parse().unwrap()];
        }
    }
    reader.read_exact(&mut request.body)?;
    Ok(request)
}

fn reply(status: u16, body: impl Into<Vec<u8>>) -> Reply {
    Reply {
        status,
        body: body.into(),
        ..Reply::default()
    }
}

fn answer(request: &Request, bucket: &mut Bucket) -> Reply {
    let key = &request.key;
    match request.method.as_str() {
        "GET" if key.is_empty() => list(&request.query, bucket),
        "GET" | "HEAD" => match bucket.objects.get(key) {
            Some(bytes) => read(request, bytes),
            None => reply(404, ""),
        },
        "PUT" if bucket.denied.is_some_and(|text| key.contains(text)) => reply(403, ""),
        "PUT" => {
            bucket.objects.insert(key.clone(), request.body.clone());
            reply(200, "")
        }
        "POST" if request.query.starts_with("delete") => delete(request, bucket),
        _ => reply(400, ""),
    }
}

fn read(request: &Request, bytes: &[u8]) -> Reply {
    let Some(range) = &request.range else {
        return reply(200, bytes);
    };
    let (first, last) = range.split_once('-').unwrap();
    let first: usize = first.parse().unwrap();
    let last = last.parse::<usize>().unwrap().min(bytes.len() - 1);
    let headers = format!("Content-Range: bytes {first}-{last}/{}\r\n", bytes.len());
    Reply {
        headers,
        ..reply(206, &bytes[first..=last])
    }
}

fn delete(request: &Request, bucket: &mut Bucket) -> Reply {
    let mut deleted = String::new();
    for part in String::from_utf8_lossy(&request.body)
        .split("<Key>")
        .skip(1)
    {
        let key = part.split('<').next().unwrap();
        bucket.objects.remove(key);
        deleted += &format!("<Deleted><Key>{key}</Key></Deleted>");
    }
    reply(200, format!("<DeleteResult>{deleted}</DeleteResult>"))
}

fn list(query: &str, bucket: &Bucket) -> Reply {
    let prefix = unescape(
        query
            .split('&')
            .find_map(|pair| pair.strip_prefix("prefix="))
            .unwrap_or_default(),
    );
    let mut entries = String::new();
    let mut directories = BTreeSet::new();
    for (key, bytes) in &bucket.objects {
        let Some(rest) = key.strip_prefix(&prefix) else {
            continue;
        };
        if let Some((directory, _)) = rest.split_once('/') {
            directories.insert(directory);
            continue;
        }
        entries += &format!(
            "<Contents><Key>{key}</Key><Size>{}</Size><ETag>\"1\"</ETag>\
             <LastModified>2024-01-01T00:00:00Z</LastModified></Contents>",
            bytes.len()
        );
    }
    for directory in directories {
        entries +=
            &format!("<CommonPrefixes><Prefix>{prefix}{directory}/</Prefix></CommonPrefixes>");
    }
    reply(
        200,
        format!("<ListBucketResult>{entries}</ListBucketResult>"),
    )
}
