//! Works out where a bucket is.

use tideload_base::{Error, Properties, Result};
use url::{Host, Url};

use super::{is_name, variable};
use crate::confinement::check_allowed;
use crate::location::endpoint_url;

/// Where the requests for one bucket go.
pub(super) struct Address {
    pub region: String,
    /// The server. Its host has the bucket's name in front, unless `is_path_style`.
    pub endpoint: Url,
    pub is_path_style: bool,
}

impl Address {
    pub(super) fn of(bucket: &str, properties: &mut Properties) -> Result<Self> {
        let given = given_endpoint(properties);
        let region = region(properties, given.as_deref())?;
        let invalid =
            || Error::statement("s3.endpoint is a host or a URL, such as https://s3.example.com");
        let mut endpoint =
            endpoint_url(&given.unwrap_or_else(|| aws_host("s3", &region))).ok_or_else(invalid)?;
        if !matches!(endpoint.scheme(), "http" | "https") || endpoint.password().is_some() {
            return Err(invalid());
        }
        check_allowed(endpoint.as_str())?;
        let mut is_path_style =
            properties.take_flag("use_path_style")?.unwrap_or(false) || bucket.contains('.');
        match endpoint.host() {
            Some(Host::Domain(domain)) if domain.contains('.') && !is_path_style => {
                let host = format!("{bucket}.{domain}");
                endpoint.set_host(Some(&host)).map_err(|_| invalid())?;
            }
            // An address or a bare host name has no names below it.
            _ => is_path_style = true,
        }
        Ok(Self {
            region,
            endpoint,
            is_path_style,
        })
    }

    /// Returns the URL to which a slash and a key are added.
    pub(super) fn bucket_url(&self, bucket: &str) -> String {
        let endpoint = self.endpoint.as_str().trim_end_matches('/');
        if self.is_path_style {
            format!("{endpoint}/{bucket}")
        } else {
            endpoint.to_owned()
        }
    }
}

/// Returns the endpoint that the properties or the environment name.
pub(crate) fn given_endpoint(properties: &Properties) -> Option<String> {
    let given = properties.get("s3.endpoint").map(str::to_owned);
    given
        .or(variable("AWS_ENDPOINT_URL_S3"))
        .or(variable("AWS_ENDPOINT_URL"))
}

/// Returns the host of one of AWS's own services.
pub fn aws_host(service: &str, region: &str) -> String {
    let country = if region.starts_with("cn-") { ".cn" } else { "" };
    format!("{service}.{region}.amazonaws.com{country}")
}

/// Returns the region that the properties, the environment or the endpoint give, in that order.
pub fn region(properties: &Properties, endpoint: Option<&str>) -> Result<String> {
    let given = properties
        .get("s3.region")
        .map(str::to_owned)
        .or(variable("AWS_REGION"))
        .or(variable("AWS_DEFAULT_REGION"));
    let Some(region) = given else {
        return Ok(endpoint
            .and_then(region_in_endpoint)
            .unwrap_or("us-east-1".to_owned()));
    };
    // The region becomes part of a host's name.
    if !is_name(&region, b"-_") {
        return Err(Error::statement("s3.region is a name such as us-east-1"));
    }
    Ok(region)
}

/// Finds the region in one of AWS's endpoints. It is the last name of the form `eu-west-1`.
fn region_in_endpoint(endpoint: &str) -> Option<String> {
    let url = endpoint_url(endpoint)?;
    let host = url.host_str()?;
    let names = host
        .strip_suffix(".cn")
        .unwrap_or(host)
        .strip_suffix(".amazonaws.com")?;
    for name in names.rsplit('.') {
        let name = name.strip_prefix("s3-").unwrap_or(name);
        let words: Vec<&str> = name.split('-').collect();
        if let [area, .., number] = words[..]
            && words.len() >= 3
            && area.len() == 2
            && number.parse::<u8>().is_ok()
        {
            return Some(name.to_owned());
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_region_is_found_in_each_form_of_endpoint() {
        for (endpoint, expected) in [
            ("s3.eu-west-1.amazonaws.com", Some("eu-west-1")),
            ("https://s3-us-west-2.amazonaws.com/", Some("us-west-2")),
            ("s3.dualstack.ap-south-1.amazonaws.com", Some("ap-south-1")),
            (
                "s3-fips.us-gov-west-1.amazonaws.com:443",
                Some("us-gov-west-1"),
            ),
            (
                "bucket.vpce-1a2b3c4d-5e6f.s3.eu-north-1.vpce.amazonaws.com",
                Some("eu-north-1"),
            ),
            ("s3.cn-northwest-1.amazonaws.com.cn", Some("cn-northwest-1")),
            (
                "https://glue.sa-east-1.amazonaws.com/iceberg",
                Some("sa-east-1"),
            ),
            ("s3.amazonaws.com", None),
            ("s3.eu-west-1.example.com", None),
        ] {
            assert_eq!(
                region_in_endpoint(endpoint).as_deref(),
                expected,
                "{endpoint}"
            );
        }
    }
}
