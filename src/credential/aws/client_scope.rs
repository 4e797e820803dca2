//! The region and the service that the client's own SDK signed a request for.

use http::header::AUTHORIZATION;
use http::request::Parts;

const MAX_NAME: usize = 64;

/// An SDK's scope. It is kept among a request's extensions, since the SDK's signature is removed before the scan.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientScope {
    pub region: String,
    pub service: String,
}

impl ClientScope {
    /// Remembers the scope of the request's signature, which is in `Authorization` or in a presigned URL.
    pub fn note(head: &mut Parts) {
        if let Some(scope) = Self::in_header(head).or_else(|| Self::in_query(head)) {
            head.extensions.insert(scope);
        }
    }

    fn in_header(head: &Parts) -> Option<Self> {
        let fields = head.headers.get(AUTHORIZATION)?.to_str().ok()?.strip_prefix("AWS4-HMAC-SHA256 ")?;
        Self::parse(fields.split(',').find_map(|field| field.trim().strip_prefix("Credential="))?)
    }

    fn in_query(head: &Parts) -> Option<Self> {
        let mut pairs = url::form_urlencoded::parse(head.uri.query()?.as_bytes());
        Self::parse(&pairs.find(|(name, _)| name == "X-Amz-Credential")?.1)
    }

    /// Reads `KEY/DATE/REGION/SERVICE/aws4_request`.
    fn parse(credential: &str) -> Option<Self> {
        let mut parts = credential.strip_suffix("/aws4_request")?.rsplit('/');
        let service = parts.next().filter(|name| is_name(name))?;
        let region = parts.next().filter(|name| is_name(name))?;
        Some(Self { region: region.into(), service: service.into() })
    }
}

fn is_name(text: &str) -> bool {
    (1..=MAX_NAME).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;
    use crate::credential::aws::Keys;
    use crate::credential::{Scope, Secret};

    /// Returns the region and the service in the gateway's signature of a request whose SDK signed for `stated`.
    fn signed_for(source: &Scope, host: &str, stated: &str) -> Result<String, String> {
        let credential = format!("ID/20260101/{stated}/aws4_request");
        let in_header = http::Request::get("/")
            .header(AUTHORIZATION, format!("AWS4-HMAC-SHA256 Credential={credential}, Signature=0"));
        let in_query = http::Request::get(format!("/?X-Amz-Credential={}", credential.replace('/', "%2F")));
        let keys = Keys { id: Secret::new("REAL"), secret: Secret::new("secret"), session_token: None };
        let [first, second] = [in_header, in_query].map(|request| {
            let (mut head, ()) = request.header("host", host).body(()).unwrap().into_parts();
            ClientScope::note(&mut head);
            source.sign(&keys, &mut head, &[], SystemTime::now())?;
            let scope = ClientScope::in_header(&head).unwrap();
            Ok(format!("{}/{}", scope.region, scope.service))
        });
        assert_eq!(first, second);
        first
    }

    #[test]
    fn the_sdk_names_the_service_unless_a_customer_may_run_the_host() {
        for (host, stated, wanted) in [
            ("runtime-v2-lex.eu-west-1.amazonaws.com", "eu-west-1/lex", "eu-west-1/lex"),
            ("identity-chime.us-east-1.amazonaws.com", "eu-west-1/chime", "us-east-1/chime"),
            ("iam.us-gov.amazonaws.com", "us-gov-west-1/iam", "us-gov-west-1/iam"),
            ("sqs.eu-west-1.amazonaws.com", "eu-west-1/no.name", "eu-west-1/sqs"),
            ("id.execute-api.eu-west-1.amazonaws.com", "eu-west-1/sts", "eu-west-1/execute-api"),
            ("id.s3-object-lambda.eu-west-1.amazonaws.com", "eu-west-1/sts", "eu-west-1/s3-object-lambda"),
            ("id.lambda-url.eu-west-1.on.aws", "eu-west-1/sts", "eu-west-1/lambda"),
        ] {
            assert_eq!(signed_for(&Scope::default(), host, stated).as_deref(), Ok(wanted), "{host}");
        }
        assert!(signed_for(&Scope::default(), "example.com", "eu-west-1/sts").is_err());
        let source = Scope { region: None, service: Some("es".into()) };
        let signed = signed_for(&source, "sqs.eu-west-1.amazonaws.com", "eu-west-1/sts");
        assert_eq!(signed.as_deref(), Ok("eu-west-1/es"));
    }
}
