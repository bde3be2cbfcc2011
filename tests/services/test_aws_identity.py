"""`weir` reads as the same identity, and from the same endpoint, as botocore does under the same settings.

Both run in a network namespace that has only loopback, against the mocks of aws_mock.py.
"""

import hashlib
import json
import os
import pty
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from urllib.error import HTTPError

import pytest

from aws_mock import EXPIRY, PORTS, credentials
from processes import PATIENCE_SECONDS, eventually, fetch, find, free_address
from product import BINARY
from servers import ACCESS_KEY, SECRET_KEY

A, B, C, D, E = (f"http://127.0.0.1:{port}" for port in PORTS)
ARN = "arn:aws:iam::123456789012:role"
CONFIG, CREDENTIALS = ".aws/config", ".aws/credentials"
WEB = {"AWS_WEB_IDENTITY_TOKEN_FILE": "token", "AWS_ROLE_ARN": f"{ARN}/pod"}
CONTAINER = {"AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{A}/container"}
KEYS = {"AWS_ACCESS_KEY_ID": "env", "AWS_SECRET_ACCESS_KEY": "hush"}
PROCESS = "credential_process = /bin/cat process.json\n"
SSO = "sso_account_id = 1\nsso_role_name = r\nsso_region = us-east-1\nsso_start_url = start\n"
SERVICES = f"[services s]\ns3 =\n  endpoint_url = {C}\nsts =\n  endpoint_url = {E}\n"
NO_ENDPOINT = {"AWS_ENDPOINT_URL": None}
LOGIN = "login_session = me\n"
ACCESS_TOKEN = {
    "accessKeyId": "login",
    "secretAccessKey": "hush",
    "sessionToken": "session",
    "accountId": "1",
}
LOGIN_CACHE = {
    f".aws/login/cache/{hashlib.sha256(b'me').hexdigest()}.json": json.dumps(
        {"accessToken": ACCESS_TOKEN | {"expiresAt": EXPIRY}, "tokenType": "aws_sigv4"}
        | dict.fromkeys(["refreshToken", "idToken", "clientId", "dpopKey"], "hush")
    )
}


def keys(name):
    return f"aws_access_key_id = {name}\naws_secret_access_key = hush\n"


def role(name, source):
    return f"role_arn = {ARN}/{name}\nsource_profile = {source}\n"


def default(settings):
    return {CONFIG: f"[default]\n{settings}"}


THREE = {CREDENTIALS: "".join(f"[{name}]\n{keys(name)}" for name in ["default", "one", "two"])}

# Variables and files, and who then reads. The instance's role is always there to fall back on.
IDENTITIES = {
    "nothing": ({}, {}, "instance"),
    "container": (CONTAINER, {}, "container"),
    "default profile": (CONTAINER, THREE, "default"),
    "named profile": ({"AWS_PROFILE": "one"}, THREE, "one"),
    "both names": ({"AWS_PROFILE": "one", "AWS_DEFAULT_PROFILE": "two"}, THREE, "two"),
    "profile without keys": ({"AWS_PROFILE": "x"}, THREE | {CONFIG: "[profile x]\n"}, "instance"),
    "CR line ends": ({}, {CREDENTIALS: f"# Mine\n[default]\n{keys('cr')}".replace("\n", "\r")}, "cr"),
    "variables over all": (KEYS | WEB | {"AWS_PROFILE": "one"}, THREE, "env"),
    "both tokens": (KEYS | {"AWS_SECURITY_TOKEN": "old", "AWS_SESSION_TOKEN": "new"}, {}, "env+old"),
    "a secret alone": ({"AWS_SECRET_ACCESS_KEY": "hush"}, THREE, "default"),
    "web over default": (WEB, THREE, "pod-by-oidc-19001"),
    "web over named": (WEB | {"AWS_PROFILE": "one"}, THREE, "pod-by-oidc-19001"),
    "web in two places": (
        {"AWS_ROLE_ARN": f"{ARN}/pod"},
        default(f"role_arn = {ARN}/other\nweb_identity_token_file = token\n"),
        "pod-by-oidc-19001",
    ),
    "role over web": (WEB, THREE | default(role("r", "one")), "r-by-one-19001"),
    "role options": (
        {},
        THREE | default(role("r", "one") + "external_id = id\nduration_seconds = 900\n"),
        "r-by-one-id-900-19001",
    ),
    "role of itself": ({}, THREE | default(role("r", "default")), "r-by-default-19001"),
    "two roles": (
        {},
        THREE | default(f"{role('r', 'x')}[profile x]\n{role('s', 'two')}"),
        "r-by-s-by-two-19001-19001",
    ),
    "role of the instance": (
        CONTAINER,
        default(f"role_arn = {ARN}/r\ncredential_source = Ec2InstanceMetadata\n"),
        "r-by-instance-19001",
    ),
    "slow process": (
        {},
        default("credential_process = /bin/sh -c '/bin/sleep 4.5; /bin/cat process.json'\n"),
        "process",
    ),
    "login over process": ({}, default(PROCESS + LOGIN) | LOGIN_CACHE, "login"),
    "credentials file over login": ({}, THREE | default(LOGIN) | LOGIN_CACHE, "default"),
    "SSO over keys": ({}, THREE | default(SSO), "sso"),
    "credentials file over process": ({}, THREE | default(PROCESS), "default"),
    "process over config file": ({}, default(PROCESS + keys("config")), "process"),
    "config file over boto": (
        {},
        default(keys("config")) | {".boto": f"[Credentials]\n{keys('b')}"},
        "config",
    ),
    "boto over container": (CONTAINER, {".boto": f"[Credentials]\n{keys('boto')}"}, "boto"),
    "EC2 file": ({"AWS_CREDENTIAL_FILE": "ec2"}, {"ec2": "AWSAccessKeyId=ec2\nAWSSecretKey=hush\n"}, "ec2"),
}

# Variables and files, and who then reads where.
PROFILE_ENDPOINTS = default(f"services = s\nendpoint_url = {D}\n{SERVICES}")
ENDPOINTS = {
    "S3's variable": (WEB | {"AWS_ENDPOINT_URL_S3": B}, PROFILE_ENDPOINTS, "pod-by-oidc-19001 at 19002"),
    "STS's variable": (WEB | {"AWS_ENDPOINT_URL_STS": B}, PROFILE_ENDPOINTS, "pod-by-oidc-19002 at 19001"),
    "an empty variable": (KEYS | {"AWS_ENDPOINT_URL_S3": ""}, {}, "env at 19001"),
    "services": (WEB | NO_ENDPOINT, PROFILE_ENDPOINTS, "pod-by-oidc-19005 at 19003"),
    "profile": (
        WEB | NO_ENDPOINT | {"AWS_DEFAULT_PROFILE": "x"},
        default(f"endpoint_url = {B}\n[profile x]\nendpoint_url = {D}\n"),
        "pod-by-oidc-19004 at 19004",
    ),
}

# Variables and files that botocore refuses, and what our message says.
MISTAKES = {
    "misspelt profile": ({"AWS_PROFILE": "oen"} | WEB, THREE, '"oen" (AWS_PROFILE)'),
    "misspelt beside keys": ({"AWS_DEFAULT_PROFILE": "oen"} | KEYS, {}, '"oen" (AWS_DEFAULT_PROFILE)'),
    "half of the variables": ({"AWS_ACCESS_KEY_ID": "env"}, THREE, "secret key is missing"),
    "half of a profile": ({}, default("aws_access_key_id = a\n"), "secret key is missing"),
    "token without role": ({"AWS_WEB_IDENTITY_TOKEN_FILE": "token"}, THREE, "AWS_ROLE_ARN"),
    "missing token": (WEB | {"AWS_WEB_IDENTITY_TOKEN_FILE": "gone"}, THREE, '"gone"'),
    "forbidden role": (WEB | {"AWS_ROLE_ARN": f"{ARN}/forbidden"}, THREE, "AccessDenied"),
    "misspelt source": ({}, default(role("r", "oen")), '"oen"'),
    "role without source": (WEB, default(f"role_arn = {ARN}/r\n"), "source_profile"),
    "loop": ({}, default(f"{role('r', 'x')}[profile x]\n{role('s', 'default')}"), "loop"),
    "STS is down": (WEB | {"AWS_ROLE_ARN": f"{ARN}/down"}, THREE, "STS is down or busy"),
    "no SSO login": ({}, default(SSO.replace("= start", "= other")), "`aws sso login --profile default`"),
    "no login": ({}, default(LOGIN), "`aws login --profile default`"),
    "half of SSO": ({}, default("sso_role_name = r\n"), "sso_account_id"),
    "failing process": ({}, default("credential_process = /bin/false\n"), "credential_process"),
    "misspelt services": (KEYS | NO_ENDPOINT, default(f"services = z\nendpoint_url = {D}\n"), "[services z]"),
    "ignored endpoints": (WEB | {"AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "True"}, {}, "credentials"),
}


@pytest.fixture(scope="module")
def read(namespace, tmp_path_factory):
    """Gives what botocore read, and how `weir cat` ended. Both run in a home folder that has only `files`."""
    home = tmp_path_factory.mktemp("home")
    # Whatever is meant for AWS itself goes to a mock, which refuses to be a proxy.
    usual = {
        "HOME": str(home),
        "AWS_ENDPOINT_URL": A,
        "AWS_EC2_METADATA_SERVICE_ENDPOINT": A,
        "HTTPS_PROXY": A,
    }
    usual["AWS_DEFAULT_REGION"] = "us-east-1"
    login = {"accessToken": "hush", "expiresAt": EXPIRY}
    always = {
        "token": "oidc",
        "process.json": json.dumps(credentials("process") | {"Version": 1}),
        f".aws/sso/cache/{hashlib.sha1(b'start').hexdigest()}.json": json.dumps(login),
    }

    def read(variables, files):
        for path in home.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        for name, text in (always | files).items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(text)
        env = {name: value for name, value in (usual | variables).items() if value is not None}
        print(json.dumps(env), file=mock.stdin, flush=True)
        theirs = mock.stdout.readline().strip()
        command = namespace.command(BINARY, "cat", "s3://bucket/who", "--log=trace")
        ours = subprocess.run(
            command, env=env, cwd=home, capture_output=True, text=True, timeout=PATIENCE_SECONDS
        )
        assert "hush" not in ours.stderr
        return theirs, ours

    command = namespace.command(sys.executable, Path(__file__).with_name("aws_mock.py"))
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=usual, cwd=home, stdin=pipe, stdout=pipe, text=True) as mock:
        read.env, read.home = usual, home
        yield read


@pytest.mark.parametrize(("variables", "files", "who"), IDENTITIES.values(), ids=IDENTITIES.keys())
def test_the_identity_is_botocores(read, variables, files, who):
    theirs, ours = read(variables, files)
    assert ours.stdout == theirs == f"{who} at 19001", ours.stderr


@pytest.mark.parametrize(("variables", "files", "expected"), ENDPOINTS.values(), ids=ENDPOINTS.keys())
def test_the_endpoints_are_botocores(read, variables, files, expected):
    theirs, ours = read(variables, files)
    assert ours.stdout == theirs == expected, ours.stderr


@pytest.mark.parametrize(("variables", "files", "cause"), MISTAKES.values(), ids=MISTAKES.keys())
def test_a_mistake_is_an_error_and_never_another_identity(read, variables, files, cause):
    theirs, ours = read(variables, files)
    assert theirs.startswith("error: ")
    assert (ours.returncode, ours.stdout) == (1, "")
    assert cause in ours.stderr.splitlines()[-1]


def test_a_misspelt_profile_does_not_stop_other_schemes(namespace, tmp_path):
    (tmp_path / "a").write_text("local")
    assert namespace.run(BINARY, "cat", tmp_path / "a", HOME=str(tmp_path), AWS_PROFILE="oen") == "local"


def test_the_code_for_mfa_is_asked_on_the_terminal(read, namespace):
    read({}, THREE)
    (read.home / CONFIG).write_text(f"[default]\n{role('r', 'one')}mfa_serial = phone\n")
    command = namespace.command(BINARY, "cat", "s3://bucket/who")
    options = {"env": read.env, "capture_output": True, "text": True, "timeout": PATIENCE_SECONDS}
    assert "needs a terminal" in subprocess.run([find("setsid"), "--wait", *command], **options).stderr
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"123456\n")
    done = subprocess.run([find("setsid"), "--wait", "--ctty", *command], stdin=terminal, **options)
    assert done.stdout == "r-by-one-phone-123456-19001 at 19001", done.stderr
    os.close(keyboard), os.close(terminal)


def test_keys_that_are_renewed_in_the_file_are_read_again(weir, bucket):
    bucket.put("a", b"bytes")
    file, address = weir.folder / "credentials", free_address()
    file.write_text(f"[default]\n{keys('expired')}")
    env = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": "", "AWS_SHARED_CREDENTIALS_FILE": str(file)}

    def attempt():
        with suppress(HTTPError):
            return fetch(f"http://{address}/data/a")

    with weir.start("serve", f"data={bucket.url()}", "--s3-listen", address, **env):
        assert attempt() is None
        file.write_text(
            f"[default]\naws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}\n"
        )
        assert eventually(attempt, "the new keys") == b"bytes"
