//! As much of S3's protocol as a load needs, on loopback. The interop suite has real servers, which need more than
//! Rust to install.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use tiny_http::{Header, Method, Request, Response, Server};

type Reply = Response<std::io::Cursor<Vec<u8>>>;

#[derive(Default)]
pub struct Bucket {
    pub objects: BTreeMap<String, Vec<u8>>,
    /// A request to write a key that holds this text is denied.
    pub denied: Option<&'static str>,
}

/// It has one bucket, and stops when it is dropped.
pub struct S3Server {
    server: Arc<Server>,
    bucket: Arc<Mutex<Bucket>>,
}

impl S3Server {
    pub fn start() -> Self {
        let server = Arc::new(Server::http("127.0.0.1:0").unwrap());
        let bucket: Arc<Mutex<Bucket>> = Arc::default();
        let this = Self {
            server: server.clone(),
            bucket: bucket.clone(),
        };
        std::thread::spawn(move || {
            for mut request in server.incoming_requests() {
                let reply = answer(&mut request, &mut bucket.lock().unwrap());
                // A load that has failed may hang up first.
                _ = request.respond(reply.with_chunked_threshold(usize::MAX));
            }
        });
        this
    }

    pub fn bucket(&self) -> MutexGuard<'_, Bucket> {
        self.bucket.lock().unwrap()
    }

    /// The properties that reach it.
    pub fn properties(&self) -> String {
        format!(
            r#""s3.endpoint" = "http://{}", "s3.region" = "us-east-1", "s3.access_key" = "key", "s3.secret_key" = "secret""#,
            self.server.server_addr()
        )
    }
}

impl Drop for S3Server {
    fn drop(&mut self) {
        self.server.unblock();
    }
}

/// Undoes the escapes that the keys of these tests need.
fn unescape(text: &str) -> String {
    text.replace("%2F", "/").replace("%3D", "=")
}

fn header(name: &str, value: &str) -> Header {
    Header::from_bytes(name, value).unwrap()
}

fn status(code: u16) -> Reply {
    Response::from_data(Vec::new()).with_status_code(code)
}

fn answer(request: &mut Request, bucket: &mut Bucket) -> Reply {
    let mut body = Vec::new();
    request.as_reader().read_to_end(&mut body).unwrap();
    let (path, query) = request.url().split_once('?').unwrap_or((request.url(), ""));
    let key = unescape(path.splitn(3, '/').nth(2).unwrap_or_default());
    match request.method() {
        Method::Get if key.is_empty() => list(query, bucket),
        Method::Get | Method::Head => match bucket.objects.get(&key) {
            Some(bytes) => read(request, bytes),
            None => status(404),
        },
        Method::Put if bucket.denied.is_some_and(|text| key.contains(text)) => status(403),
        Method::Put => {
            bucket.objects.insert(key, body);
            status(200).with_header(header("ETag", "\"1\""))
        }
        Method::Post if query.starts_with("delete") => {
            let mut deleted = String::new();
            for part in String::from_utf8(body).unwrap().split("<Key>").skip(1) {
                let key = part.split('<').next().unwrap();
                bucket.objects.remove(key);
                deleted += &format!("<Deleted><Key>{key}</Key></Deleted>");
            }
            Response::from_string(format!("<DeleteResult>{deleted}</DeleteResult>"))
        }
        _ => status(400),
    }
}

fn read(request: &Request, bytes: &[u8]) -> Reply {
    let range = request
        .headers()
        .iter()
        .find(|header| header.field.equiv("Range"));
    let reply = match range {
        None => Response::from_data(bytes),
        Some(range) => {
            let (first, last) = range
                .value
                .as_str()
                .trim_start_matches("bytes=")
                .split_once('-')
                .unwrap();
            let first: usize = first.parse().unwrap();
            let last = last.parse::<usize>().unwrap().min(bytes.len() - 1);
            let place = format!("bytes {first}-{last}/{}", bytes.len());
            Response::from_data(&bytes[first..=last])
                .with_status_code(206)
                .with_header(header("Content-Range", &place))
        }
    };
    reply
        .with_header(header("ETag", "\"1\""))
        .with_header(header("Last-Modified", "Mon, 01 Jan 2024 00:00:00 GMT"))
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
    Response::from_string(format!("<ListBucketResult>{entries}</ListBucketResult>"))
}
