"""AWS's errors, sorted by what to do about them."""

import contextlib
from collections.abc import Iterator

from botocore import exceptions
from botocore.exceptions import BotoCoreError, ClientError

from hybridrun.cloud.aws.clients import Clients
from hybridrun.cloud.provider import CloudError
from hybridrun.model.cloud import Problem, Trouble

SETUP = "run 'hybridrun cloud setup aws'"
_RENEW = "renew the AWS credentials, as with 'aws sso login'"
_PERMIT = "'hybridrun cloud setup aws --print' gives the policy that is needed"

NOT_VISIBLE_YET = ("InvalidInstanceID.NotFound", "InvalidLaunchTemplateName.NotFoundException")

_CODES: list[tuple[Trouble, str, tuple[str, ...]]] = [
    (
        Trouble.CAPACITY,
        "",
        (
            "InsufficientInstanceCapacity",
            "UnfulfillableCapacity",
            "InsufficientFreeAddressesInSubnet",
            "SpotMaxPriceTooLow",
        ),
    ),
    (Trouble.UNSUPPORTED, "", ("Unsupported", "InvalidFleetConfiguration")),
    (Trouble.QUOTA, "", ("MaxSpotInstanceCountExceeded", "VcpuLimitExceeded")),
    (
        Trouble.THROTTLE,
        "",
        ("RequestLimitExceeded", "Throttling", "ThrottlingException", "SlowDown"),
    ),
    (Trouble.THROTTLE, "", NOT_VISIBLE_YET),
    (
        Trouble.CREDENTIALS,
        _RENEW,
        (
            *("AuthFailure", "RequestExpired", "ExpiredToken", "ExpiredTokenException"),
            *("InvalidClientTokenId", "InvalidAccessKeyId", "UnrecognizedClientException"),
        ),
    ),
    (Trouble.ACCOUNT, _PERMIT, ("UnauthorizedOperation", "AccessDenied", "AccessDeniedException")),
    (Trouble.OTHER, "an instance may take minutes to shut down", ("DependencyViolation",)),
    (Trouble.ACCOUNT, SETUP, ("AuthFailure.ServiceLinkedRoleCreationNotPermitted",)),
    (
        Trouble.ACCOUNT,
        "this is for AWS support to lift",
        ("PendingVerification", "OptInRequired", "Blocked", "MaxFleetCountExceeded"),
    ),
]
_BAD_CREDENTIALS = (
    exceptions.NoCredentialsError,
    exceptions.PartialCredentialsError,
    exceptions.CredentialRetrievalError,
    exceptions.TokenRetrievalError,
    exceptions.SSOError,
    exceptions.ProfileNotFound,
)


def from_code(code: str, message: str) -> Problem:
    kind, mend = next(((k, m) for k, m, codes in _CODES if code in codes), (Trouble.OTHER, ""))
    said = message.partition("Encoded authorization failure message")[0].strip().rstrip(".")
    return Problem(kind, "; ".join(filter(None, [f"{code}: {said[:300]}", mend])))


def from_error(error: ClientError | BotoCoreError) -> Problem:
    if isinstance(error, ClientError):
        return from_code(code_of(error), error.response["Error"].get("Message", ""))
    if isinstance(error, _BAD_CREDENTIALS):
        return Problem(Trouble.CREDENTIALS, f"{error}; set up or {_RENEW}")
    return Problem(Trouble.OTHER, str(error))


def code_of(error: ClientError) -> str:
    return error.response["Error"].get("Code", "")


@contextlib.contextmanager
def raising(clients: Clients, kind: type[CloudError] = CloudError) -> Iterator[None]:
    try:
        yield
    except (ClientError, BotoCoreError) as error:
        problem = from_error(error)
        if problem.kind is Trouble.CREDENTIALS:
            clients.forget()
        raise kind(problem) from error


@contextlib.contextmanager
def ignoring(*codes: str) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        if code_of(error) not in codes:
            raise
