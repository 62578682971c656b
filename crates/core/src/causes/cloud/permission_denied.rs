use crate::causes::Cause;
use crate::causes::pattern::Pattern;

pub static CAUSE: Cause = Cause {
    name: "cloud.permission-denied",
    title: "The cloud API rejects the credentials",
    explanation: "A call to the cloud's API failed because the identity lacks a role, or its secret is wrong or has \
        expired.",
    check: "Repeat the call with the cloud's command line under the same identity. The error names the action and \
        the scope.",
    advice: "Grant the action on that scope, or renew the secret.",
    patterns: &[
        Pattern::new(
            92,
            concat!(
                r"UnauthorizedOperation|is not authorized to perform|AuthorizationFailed",
                r"|does not have (authorization|permission) to perform action|AADSTS\d+|InvalidClientTokenId",
                r"|NoCredentialProviders|\bAuthFailure\b|AccessDenied(Exception)?\b",
                r"|Required '[\w.]+' permission|insufficient authentication scopes",
                r"|Policy doesn't allow \S+ to be performed|The request you have made requires authentication",
                r"|Cannot complete login due to an incorrect|Permission to perform this operation was denied",
                r"|InvalidAuthenticationToken|no EC2 IMDS role found|Unable to locate credentials",
                r"|AuthorizationPermissionMismatch|unable to authenticate \(unauthorized",
                r"|NotAuthorizedOrNotFound|RequestDisallowedByPolicy",
                r"|ManagedIdentityCredential.*(failed|not found)",
                r"|googleapi: Error 403: .*(permission|forbidden)"
            ),
        )
        .unless(r"freedesktop"),
        Pattern::new(
            88,
            concat!(
                r"account credentials are not valid|Unable to determine AccessKey",
                r"|Validating nodes.*Credentials not found|Failed to register Azure providers",
                r"|for restricted credential does not exist|Error creating resource group .* for credential",
                r"|InvalidAccessKeyId|SignatureDoesNotMatch|UnrecognizedClientException|ExpiredToken(Exception)?:",
                r"|security token included in the request is|invalid_client\b|Invalid client secret",
                r"|failed to refresh the Token for request|InvalidPrincipalId|ServicePrincipalNotFound",
                r"|PERMISSION_DENIED\b.*(compute|iam)\.|Permission '[\w.]+' denied|oauth2: cannot fetch token",
                r"|no valid credential sources|ServerFaultCode: .*(NoPermission|not authenticated)",
                r"|Encoded authorization failure message|Client\.InvalidKMSKey"
            ),
        ),
        Pattern::new(
            80,
            concat!(
                r"(cloud ?provider|openstack|keystone|vsphere|vcenter|hcloud|digitalocean|linode",
                r"|instance metadata).*(Authentication failed|unable to authenticate|401 Unauthorized",
                r"|invalid credentials|403 Forbidden|incorrect user name)"
            ),
        )
        .unless(r"\bssh\b|pull|/v2/.*manifests"),
    ],
    ..Cause::BLANK
};
