"""GCS and Azure URIs, and the arguments that the environment gives their clients.

No test here builds a client, because one without credentials would search the machine for them.
"""

import pytest
from pydantic import ValidationError

from boostyard import DataSpec
from boostyard.errors import BoostyardError
from boostyard.specs.access import ProjectSpec
from boostyard_app.common import locations
from boostyard_app.common.settings import Settings
from boostyard_app.storage import azure, gcs, store_errors

LAKE = "abfss://data@lake.dfs.core.windows.net"
KEY = "U0VDUkVU"


def refusal_of(uri, roots, off_limits=()):
    with pytest.raises(BoostyardError) as refused:
        locations.confine(uri, roots, off_limits)
    return refused.value


@pytest.mark.parametrize("uri", ["gs://lake", "gs://a.b/Day=1/a b%20?.csv", LAKE, f"{LAKE}/A/b@c"])
def test_a_uri_survives_parsing(uri):
    assert locations.parse(uri).uri == locations.as_uri(f"{uri}/") == uri


def test_a_listed_path_keeps_its_account():
    assert locations.parse(f"{LAKE}/a").at("data/a/b").uri == f"{LAKE}/a/b"


@pytest.mark.parametrize(
    "spelling",
    [
        LAKE,
        "abfs://data@lake.dfs.core.windows.net",
        "abfss://data@lake.blob.core.windows.net",
        "wasbs://data@lake.blob.core.windows.net",
        "abfss://DATA@Lake.DFS.Core.Windows.Net",
    ],
)
def test_every_spelling_of_a_container_is_one_place(spelling, tmp_path):
    settings = Settings(state_dir=tmp_path, storage_url=f"{spelling}/own", data_roots=spelling)
    roots = settings.data_roots
    off_limits = settings.off_limits("cluster", roots)
    for written in (spelling, LAKE):
        assert locations.confine(f"{written}/a.csv", roots, off_limits).uri == f"{LAKE}/a.csv"
        refusal = refusal_of(f"{written}/own/cluster/a.csv", roots, off_limits)
        assert "the service's own storage" in refusal.message


@pytest.mark.parametrize(
    "uri",
    [
        "abfss://data@other.dfs.core.windows.net/in/a",
        "abfss://data2@lake.dfs.core.windows.net/in/a",
        f"{LAKE}/in-private/a",
        f"{LAKE}/IN/a",
        "gs://data/in/a",
        "gs://lake2/in/a",
        "s3://lake/in/a",
    ],
)
def test_another_store_account_bucket_or_prefix_is_outside_the_roots(uri):
    assert refusal_of(uri, [f"{LAKE}/in", "gs://lake/in"]).code == "data_not_allowed"


@pytest.mark.parametrize(
    "uri",
    [
        f"{LAKE}/a/../own",
        f"{LAKE}//own",
        f"{LAKE}/own./a",
        f"{LAKE}/own\\a",
        f"{LAKE}.example.com/a",
        f"{LAKE}:443/a",
        f"{LAKE}/a?sv=1&sig=SECRET",
        f"{LAKE}/../a?sig=SECRET",
        "abfss://data:SECRET@lake.dfs.core.windows.net/a",
        "abfss://data@lake-secondary.dfs.core.windows.net/a",
        "abfss://data/a",
        "gs://",
        "gs://lake/a/../b",
        "gs://user:SECRET@lake/a",
        "gs://lake/a?X-Goog-Signature=SECRET",
    ],
)
def test_an_unclear_or_signed_uri_is_refused_without_its_secret(uri):
    refusal = refusal_of(uri, [LAKE, "gs://lake"])
    assert refusal.code == "invalid_uri"
    assert "SECRET" not in refusal.message


def test_a_spec_takes_a_container_but_no_credentials():
    assert ProjectSpec(data_roots=[LAKE]).data_roots == [LAKE]
    assert DataSpec(train=f"{LAKE}/day=?/a@b", label="y").train == f"{LAKE}/day=?/a@b"
    for uri in (f"{LAKE}/a?sv=1&sig=x", "abfss://data:key@lake.dfs.core.windows.net", "gs://a@b"):
        with pytest.raises(ValidationError, match="cannot hold credentials"):
            ProjectSpec(data_roots=[uri])


def azure_variables(**values):
    return {f"AZURE_STORAGE_{name.upper()}": value for name, value in values.items()}


def endpoints(scheme, blob, dfs):
    return {
        "blob_storage_scheme": scheme,
        "dfs_storage_scheme": scheme,
        "blob_storage_authority": blob,
        "dfs_storage_authority": dfs,
    }


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, {}),
        ({"account_name": "Lake", "account_key": KEY}, {"account_key": KEY}),
        ({"account": "lake", "key": KEY}, {"account_key": KEY}),
        ({"account": "lake", "sas_token": "sv=1&sig=x"}, {"sas_token": "?sv=1&sig=x"}),
        ({"account": "lake", "sas_token": "?sv=1&sig=x"}, {"sas_token": "?sv=1&sig=x"}),
        (
            {"account": "lake", "endpoint": "http://127.0.0.1:10000/lake"},
            endpoints("http", "127.0.0.1:10000", "127.0.0.1:10000"),
        ),
        (
            {"connection_string": "AccountName=lake;AccountKey=YQ==;EndpointSuffix=example;"},
            {"account_key": "YQ=="} | endpoints("https", ".blob.example", ".dfs.example"),
        ),
        (
            {"connection_string": "BlobEndpoint=https://lake.blob.a/;SharedAccessSignature=sig=x"},
            {"sas_token": "?sig=x"} | endpoints("https", ".blob.a", ".dfs.a"),
        ),
    ],
)
def test_azure_settings_apply_only_to_their_own_account(use_variables, variables, expected):
    use_variables(azure_variables(**variables))
    assert azure.client_arguments("lake") == {"account_name": "lake"} | expected
    assert azure.client_arguments("other") == {"account_name": "other"}


@pytest.mark.parametrize(
    ("variables", "advice"),
    [
        ({"account_key": "SECRET"}, "Set AZURE_STORAGE_ACCOUNT_NAME"),
        ({"account": "lake", "key": "SECRET!"}, "not Base64"),
        ({"account": "lake", "sas_token": "SECRET"}, "must be a query string"),
        ({"account": "lake", "endpoint": "https://lake.blob.a/?sig=SECRET"}, "must have the form"),
        ({"account": "lake", "endpoint": "https://other.blob.a"}, "must have the form"),
        ({"connection_string": "AccountKey=SECRET"}, "must have an AccountName"),
    ],
)
def test_a_bad_azure_setting_is_named_without_its_value(use_variables, variables, advice):
    use_variables(azure_variables(**variables))
    with pytest.raises(OSError, match=advice) as raised:
        azure.client_arguments("lake")
    assert "SECRET" not in str(raised.value)


def test_gcs_uses_default_credentials_unless_an_emulator_is_named(use_variables, tmp_path):
    assert list(gcs.client_arguments()) == ["retry_time_limit"]
    use_variables({"GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "absent.json")})
    with pytest.raises(OSError, match="GOOGLE_APPLICATION_CREDENTIALS must name a file"):
        gcs.client_arguments()
    use_variables({"STORAGE_EMULATOR_HOST": "127.0.0.1:9023"})
    expected = {"anonymous": True, "scheme": "http", "endpoint_override": "127.0.0.1:9023"}
    assert gcs.client_arguments().items() > expected.items()


@pytest.mark.parametrize(
    ("scheme", "text", "variable"),
    [
        (
            "gs",
            "google::cloud::Status(UNAVAILABLE: Could not create a OAuth2 access token to",
            "GOOGLE_APPLICATION_CREDENTIALS",
        ),
        ("abfss", "Failed to get token from DefaultAzureCredential.", "AZURE_STORAGE_ACCOUNT_NAME"),
    ],
)
@pytest.mark.usefixtures("use_variables")
def test_absent_credentials_are_awaited_only_where_they_are_expected(scheme, text, variable):
    error = OSError(text)
    assert not store_errors.is_outage(error)
    assert store_errors.lapse_behind(error, storage_scheme=scheme)
    assert store_errors.lapse_behind(error, storage_scheme="file") is None
    assert f"Set {variable}" in store_errors.explain(error)
