//! The region and the service that a host of AWS expects a signature to name.

const DOMAINS: &[&str] =
    &[".amazonaws.com", ".amazonaws.com.cn", ".api.aws", ".api.amazonwebservices.com.cn", ".on.aws"];
/// Where the services that have no region are signed for.
pub const HOME_REGION: &str = "us-east-1";

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Named<'a> {
    pub service: Option<&'a str>,
    pub region: Option<&'a str>,
}

/// Reads from the right, since a bucket's name on the left can look like anything.
pub fn named_by(host: &str) -> Named<'_> {
    let Some(front) = DOMAINS.iter().find_map(|domain| host.strip_suffix(domain)) else {
        return Named::default();
    };
    let mut labels = front.rsplit('.').filter(|label| !["dualstack", "fips", "vpce"].contains(label));
    let (service, region) = match (labels.next().unwrap_or_default(), labels.next()) {
        ("s3" | "s3-accelerate", _) => ("s3", None),
        (last, _) if last.strip_prefix("s3-").is_some_and(is_region) => ("s3", last.strip_prefix("s3-")),
        (region, Some(service)) if is_region(region) => (service, Some(region)),
        (service, Some(region)) if is_region(region) => (service, Some(region)),
        (service, None) if !host.ends_with(".cn") => (service, Some(HOME_REGION)),
        _ => return Named::default(),
    };
    Named { service: Some(signing_name(service.trim_end_matches("-fips"))), region }
}

/// Whether the client may choose the service that a request to this host is signed for. Where a customer's code or
/// bucket may answer, it may not: whoever receives a signature for another service could present it there.
pub fn takes_client_scope(host: &str) -> bool {
    // These are the beginnings of labels, so `s3` also stands for `s3-object-lambda` and `s3express`.
    const CUSTOMERS: [&str; 4] = ["appsync", "execute-api", "lambda", "s3"];
    let is_a_customers = |label: &str| CUSTOMERS.iter().any(|start| label.starts_with(start));
    DOMAINS.iter().any(|domain| host.ends_with(domain)) && !host.split('.').any(is_a_customers)
}

/// As `eu-west-1` and `us-gov-east-1` are.
fn is_region(label: &str) -> bool {
    let words: Vec<_> = label.split('-').collect();
    matches!(words[..], [area, _, .., number] if area.len() == 2 && area != "s3" && number.parse::<u8>().is_ok())
}

fn signing_name(label: &str) -> &str {
    match label {
        "appconfigdata" => "appconfig",
        "appsync-api" => "appsync",
        "aps-workspaces" => "aps",
        "bedrock-agent" | "bedrock-agent-runtime" | "bedrock-runtime" => "bedrock",
        "email" => "ses",
        "lambda-url" => "lambda",
        "s3-accesspoint" | "s3-control" => "s3",
        _ => label,
    }
}
