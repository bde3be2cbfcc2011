"""Azure's and Google's credentials, in a network namespace that has only the mocks of token_mock.py."""

import base64
import hashlib
import json
import ssl
import subprocess
import sys
from pathlib import Path

import pytest

from processes import PATIENCE_SECONDS, find
from product import BINARY
from token_mock import PORT

MOCK = f"http://127.0.0.1:{PORT}"
PRINCIPAL = {"AZURE_TENANT_ID": "tenant", "AZURE_CLIENT_ID": "app"}
NO_INSTANCE = {"AZURE_POD_IDENTITY_AUTHORITY_HOST": f"{MOCK}/none"}
APP_SERVICE = {"IDENTITY_ENDPOINT": f"{MOCK}/service", "IDENTITY_HEADER": "header"}

# In the order of azure-identity's DefaultAzureCredential. The instance and the CLI are always there.
AZURE = {
    "secret": (
        PRINCIPAL | {"AZURE_CLIENT_SECRET": "s", "AZURE_FEDERATED_TOKEN_FILE": "token"},
        "tenant-app-s",
    ),
    "workload": (PRINCIPAL | APP_SERVICE | {"AZURE_FEDERATED_TOKEN_FILE": "token"}, "tenant-app-oidc"),
    "app service": (APP_SERVICE | {"MSI_ENDPOINT": f"{MOCK}/ml"}, "service-header"),
    "machine learning": (
        {"MSI_ENDPOINT": f"{MOCK}/ml", "MSI_SECRET": "s", "AZURE_CLIENT_ID": "app"},
        "ml-app-s",
    ),
    "cloud shell": ({"MSI_ENDPOINT": f"{MOCK}/shell"}, "shell"),
    "instance": ({"AZURE_CLIENT_ID": "app"}, "metadata-app"),
    "a slow CLI": (NO_INSTANCE, "cli"),
}

EXTERNAL = {
    "type": "external_account",
    "audience": "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/p/providers/p",
    "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
    "token_url": f"{MOCK}/sts",
    "credential_source": {"file": "token"},
}
USER = {"type": "authorized_user", "token_uri": f"{MOCK}/user"}
USER |= dict.fromkeys(["client_id", "client_secret", "refresh_token"], "x")
IMPERSONATION = {
    "service_account_impersonation_url": f"{MOCK}/v1/projects/-/serviceAccounts/a@b:generateAccessToken"
}
GOOGLE = {
    "metadata server": (None, "computeMetadata"),
    "user": (USER, "user"),
    "external": (EXTERNAL, "sts-oidc"),
    "external as another": (EXTERNAL | IMPERSONATION, "impersonated-by-sts-oidc"),
    "user as another": (
        IMPERSONATION | {"type": "impersonated_service_account", "source_credentials": USER},
        "impersonated-by-user",
    ),
}


@pytest.fixture(scope="module")
def mock(namespace):
    command = namespace.command(sys.executable, Path(__file__).with_name("token_mock.py"))
    with subprocess.Popen(command, env={}, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield


@pytest.fixture
def read(mock, namespace, tmp_path):
    (tmp_path / "token").write_text("oidc")
    (tmp_path / "az").write_text("""#!/bin/sh\n/bin/sleep 4.5; echo '{"accessToken": "cli"}'\n""")
    (tmp_path / "az").chmod(0o755)
    (tmp_path / "weir.toml").write_text(f'sources.g = {{ url = "gs://bucket", endpoint = "{MOCK}" }}')
    usual = {"HOME": str(tmp_path), "PATH": str(tmp_path), "GCE_METADATA_HOST": f"127.0.0.1:{PORT}"}
    usual |= dict.fromkeys(
        ["AZURE_STORAGE_SERVICE_ENDPOINT", "AZURE_AUTHORITY_HOST", "AZURE_POD_IDENTITY_AUTHORITY_HOST"], MOCK
    )

    def read(scheme, variables):
        command = namespace.command(BINARY, "cat", f"{scheme}://bucket/who", "--config=weir.toml")
        options = {"capture_output": True, "text": True, "timeout": PATIENCE_SECONDS}
        return subprocess.run(command, env=usual | variables, cwd=tmp_path, **options)

    return read


@pytest.mark.parametrize(("variables", "who"), AZURE.values(), ids=AZURE)
def test_azures_chain(read, variables, who):
    done = read("az", variables)
    assert done.stdout == who, done.stderr


def test_a_refused_principal_gives_way_to_no_other_identity(read):
    done = read("az", PRINCIPAL | {"AZURE_CLIENT_SECRET": "hush"})
    assert (done.stdout, "hush" in done.stderr) == ("", False)
    assert "the service principal gave no Azure credentials" in done.stderr


def test_a_principal_signs_with_its_certificate(read, tmp_path):
    def openssl(*arguments):
        subprocess.run([find("openssl"), *arguments], cwd=tmp_path, check=True, capture_output=True)

    made = ["-nodes", "-subj", "/CN=app", "-newkey", "rsa:2048", "-keyout", "key.pem", "-out", "cert.pem"]
    openssl("req", "-x509", "-config", "/dev/null", *made)
    certificate = (tmp_path / "cert.pem").read_text()
    (tmp_path / "both.pem").write_text((tmp_path / "key.pem").read_text() + certificate)
    done = read("az", PRINCIPAL | {"AZURE_CLIENT_CERTIFICATE_PATH": "both.pem"})
    parts = base64.b32decode(done.stdout.removeprefix("tenant-app-")).split(b".")
    header, claims, signature = (base64.urlsafe_b64decode(part + b"==") for part in parts)

    thumbprint = base64.urlsafe_b64decode(json.loads(header)["x5t"] + "==")
    assert thumbprint == hashlib.sha1(ssl.PEM_cert_to_DER_cert(certificate)).digest()
    assert json.loads(claims).items() >= {"aud": f"{MOCK}/tenant/oauth2/v2.0/token", "sub": "app"}.items()
    (tmp_path / "signed").write_bytes(b".".join(parts[:2]))
    (tmp_path / "signature").write_bytes(signature)
    openssl("dgst", "-sha256", "-prverify", "key.pem", "-signature", "signature", "signed")


@pytest.mark.parametrize(("file", "who"), GOOGLE.values(), ids=GOOGLE)
def test_googles_credentials(read, tmp_path, file, who):
    (tmp_path / "google.json").write_text("\ufeff" + json.dumps(file))
    done = read("gs", {"GOOGLE_APPLICATION_CREDENTIALS": "google.json"} if file else {})
    assert done.stdout == who, done.stderr
