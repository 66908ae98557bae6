//! Lists the multipart uploads that were never completed, which object_store cannot do.

use http::Method;
use percent_encoding::utf8_percent_encode;
use serde::Deserialize;

use super::transport::{ESCAPED, Transport};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Upload {
    pub key: String,
    pub upload_id: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Page {
    upload: Vec<Upload>,
    is_truncated: bool,
    next_key_marker: String,
    next_upload_id_marker: String,
}

impl Transport {
    /// Returns the uploads of the whole bucket. MinIO finds none by the prefix of a directory.
    pub(crate) async fn unfinished_uploads(&self) -> object_store::Result<Vec<Upload>> {
        let mut uploads = Vec::new();
        let mut query = "?uploads=".to_owned();
        loop {
            let text = self.send(Method::GET, &query).await?;
            let page: Page =
                quick_xml::de::from_str(&text).map_err(|error| object_store::Error::Generic {
                    store: "S3",
                    source: error.into(),
                })?;
            uploads.extend(page.upload);
            let next = format!(
                "?uploads=&key-marker={}&upload-id-marker={}",
                utf8_percent_encode(&page.next_key_marker, ESCAPED),
                utf8_percent_encode(&page.next_upload_id_marker, ESCAPED),
            );
            if !page.is_truncated || next == query {
                return Ok(uploads);
            }
            query = next;
        }
    }
}
