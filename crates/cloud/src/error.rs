//! Why a call to a cloud's command line failed, read once from what it printed.

use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The login that was used sees no such object. It may be in another project, account or region.
    NotFound,
    /// The object is in a state that does not allow the call.
    Conflict,
    Forbidden,
    Throttled,
    Unsupported,
    /// The VM was set up without the feature.
    NotEnabled,
    Other,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct CloudError {
    pub kind: ErrorKind,
    pub message: String,
}

impl From<String> for CloudError {
    fn from(message: String) -> Self {
        Self { kind: ErrorKind::Other, message }
    }
}

impl From<CloudError> for String {
    fn from(error: CloudError) -> Self {
        error.message
    }
}

impl CloudError {
    pub fn of(program: &str, stderr: &str) -> Self {
        let output = error_among_warnings(stderr);
        let (kind, output) = match azure_error(&output) {
            Some((code, text)) => (kind_of_code(&code), text),
            None => (kind_of_text(&output), output),
        };
        let output: String = joinctl_model::redact::text(&output).chars().take(600).collect();
        Self { kind, message: format!("{program}: {output}") }
    }
}

fn error_among_warnings(stderr: &str) -> String {
    let lines: Vec<&str> = stderr.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    // A crash of az's goes on with its stack.
    let lines = lines.split(|line| line.starts_with("Traceback")).find(|part| !part.is_empty()).unwrap_or_default();
    let start = lines.iter().position(|line| line.starts_with("ERROR")).unwrap_or(lines.len().saturating_sub(1));
    lines.get(start..).unwrap_or_default().join(" ").trim_start_matches("ERROR: ").to_owned()
}

/// `az rest` prints `Status({"error": ...})`. Returns the code, and the whole as plain text.
fn azure_error(output: &str) -> Option<(String, String)> {
    let (status, rest) = output.split_once("({")?;
    let body: Value = serde_json::from_str(&format!("{{{}", rest.strip_suffix(')')?)).ok()?;
    let code = body["error"]["code"].as_str()?;
    let text = format!("{status}: {code}: {}", body["error"]["message"].as_str()?);
    Some((if status == "Too Many Requests" { "429" } else { code }.to_owned(), text))
}

/// `aws` prints `An error occurred (Code)`, and `openstack` prints `Exception: 409: ...` or `... (HTTP 409)`.
fn kind_of_text(output: &str) -> ErrorKind {
    let between = |start: &str, end: char| Some(output.split_once(start)?.1.split_once(end)?.0);
    let status = between("Exception: ", ':').or_else(|| between("(HTTP ", ')'));
    match between("An error occurred (", ')') {
        Some(code) => kind_of_code(code),
        // A bare 404 may as well come from a wrong endpoint, so only the client's own search counts.
        None if output.starts_with("No Server found for ") || output.starts_with("No server with a name or ID") => {
            ErrorKind::NotFound
        }
        None if output.starts_with("Too Many Requests") => ErrorKind::Throttled,
        None => status.map_or(ErrorKind::Other, kind_of_code),
    }
}

fn kind_of_code(code: &str) -> ErrorKind {
    match code {
        "ResourceNotFound" | "ResourceGroupNotFound" | "ParentResourceNotFound" | "NotFound" => ErrorKind::NotFound,
        "InvalidInstanceID.NotFound" => ErrorKind::NotFound,
        "409" => ErrorKind::Conflict,
        "403" | "AuthorizationFailed" | "UnauthorizedOperation" => ErrorKind::Forbidden,
        "429" | "TooManyRequests" | "RequestLimitExceeded" => ErrorKind::Throttled,
        "UnsupportedOperation" => ErrorKind::Unsupported,
        _ => ErrorKind::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_is_classified_by_its_code_and_never_by_words_in_its_message() {
        let azure = |status: &str, code: &str, message: &str| {
            format!(r#"WARNING: old{}ERROR: {status}({{"error":{{"code":"{code}","message":"{message}"}}}})"#, '\n')
        };
        for (stderr, kind) in [
            (azure("Not Found", "ResourceNotFound", "It was not found.").as_str(), ErrorKind::NotFound),
            (&azure("Not Found", "SubscriptionNotFound", "It was not found."), ErrorKind::Other),
            (&azure("Forbidden", "AuthorizationFailed", "No read over vm-ResourceNotFound."), ErrorKind::Forbidden),
            (&azure("Too Many Requests", "OperationNotAllowed", "Try later."), ErrorKind::Throttled),
            (
                "An error occurred (InvalidInstanceID.NotFound) when calling the DescribeInstances operation",
                ErrorKind::NotFound,
            ),
            ("An error occurred (AuthFailure) when calling the DescribeInstances operation", ErrorKind::Other),
            ("No Server found for worker", ErrorKind::NotFound),
            ("No server with a name or ID of 'worker' exists.", ErrorKind::NotFound),
            ("NotFoundException: 404: Client Error for url: https://cloud.test/wrong/servers", ErrorKind::Other),
            (
                "ConflictException: 409: Client Error for url: https://cloud.test, Instance 1 is not ready",
                ErrorKind::Conflict,
            ),
            ("Instance 1 is not ready (HTTP 409) (Request-ID: req-1)", ErrorKind::Conflict),
            ("HttpException: 429: Client Error for url: https://cloud.test, Too Many Requests", ErrorKind::Throttled),
            ("Unable to establish connection to https://cloud.test: 4290", ErrorKind::Other),
        ] {
            assert_eq!(CloudError::of("cloud", stderr).kind, kind, "{stderr}");
        }
    }
}
