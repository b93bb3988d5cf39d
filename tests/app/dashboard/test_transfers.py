"""The checksums and deadlines of the dashboard's downloads and uploads."""

import hashlib
import random

import pytest
from playwright.sync_api import expect

from tests.app.dashboard.browsing import (
    answering_with,
    banner,
    button,
    download,
    region,
    sign_in,
    small_spec,
)
from tests.support.tables import numbers, predict_spec, put_frame
from tests.support.teams import FIRST_KEY


def test_the_checksum_agrees_with_hashlib_however_the_bytes_are_split(page):
    content = random.Random(0).randbytes(5000)
    cases = [(size, step) for size in [*range(200), 5000] for step in (1, 63, 64, 1000)]
    page.goto("/")
    found = page.evaluate(
        """async ([content, cases]) => {
            const { Sha256 } = await import("./static/api/sha256.js");
            return cases.map(([size, step]) => {
                const [hash, bytes] = [new Sha256(), Uint8Array.from(content.slice(0, size))];
                for (let at = 0; at < size; at += step) hash.update(bytes.subarray(at, at + step));
                return hash.hex();
            });
        }""",
        [list(content), cases],
    )
    assert found == [hashlib.sha256(content[:size]).hexdigest() for size, _ in cases]


@pytest.mark.slow
def test_the_checksum_is_right_once_the_length_needs_over_32_bits(page):
    piece, count = bytes(range(256)) * 4096, 513
    expected = hashlib.sha256()
    for _ in range(count):
        expected.update(piece)
    page.goto("/")
    found = page.evaluate(
        """async ([length, count]) => {
            const { Sha256 } = await import("./static/api/sha256.js");
            const [hash, piece] = [new Sha256(), Uint8Array.from({length}, (_, at) => at)];
            while (count--) hash.update(piece);
            return hash.hex();
        }""",
        [len(piece), count],
    )
    assert found == expected.hexdigest()


@pytest.mark.parametrize("site", ["on_plain_http"], indirect=True)
def test_a_model_is_checked_where_the_browser_offers_no_hashing(page, site):
    job = site.train(small_spec(site))
    sign_in(page, FIRST_KEY, f"/#/jobs/{job.id}")
    assert page.evaluate("[isSecureContext, 'subtle' in crypto]") == [False, False]
    expect(region(page, "Model")).to_contain_text(job.result.model.sha256)

    for name, extension in {
        "Download model": "ubj",
        "As JSON": "json",
        "For MLflow": "zip",
    }.items():
        saved_as, content = download(page, name)
        assert saved_as == f"{job.id}.{extension}"
        expect(banner(page)).to_contain_text(hashlib.sha256(content).hexdigest())


def flip_a_bit(body, headers):
    return bytes([body[0] ^ 1]) + body[1:], headers


def cut_short(body, headers):
    return body[:-1], {name: headers[name] for name in headers.keys() - {"content-length"}}


def drop_the_checksum(body, headers):
    return body, {"content-type": "application/octet-stream"}


@pytest.mark.parametrize("output", ["model", pytest.param("predictions", marks=pytest.mark.slow)])
def test_a_damaged_download_is_refused(page, embedded, output):
    job, text = embedded.train(small_spec(embedded)), "Download model"
    if output == "predictions":
        job = embedded.train(predict_spec(job, put_frame(embedded, numbers(20)), ranks=1))
        text = "As CSV"
    saved = []
    page.on("download", lambda file: saved.append(file))
    page.goto(f"/#/jobs/{job.id}")

    for damage, complaint in [
        (flip_a_bit, "does not match its checksum"),
        (drop_the_checksum, "came with no checksum"),
        (cut_short, "does not match its checksum"),
    ]:

        def answer(route, _, damage=damage):
            response = route.fetch()
            body, headers = damage(response.body(), response.headers)
            route.fulfill(body=body, headers=headers)

        with answering_with(page, f"**/{output}?*", answer):
            button(page, text).click()
            expect(banner(page)).to_contain_text(complaint)

    download(page, text)
    assert len(saved) == 1


def throttle(page, bytes_per_second):
    """Limit the page's network speed. -1 lifts the limit."""
    session = page.context.new_cdp_session(page)
    session.send("Network.enable")

    def set_speed(speed):
        limits = {"downloadThroughput": speed, "uploadThroughput": speed}
        session.send("Network.emulateNetworkConditions", {"offline": False, "latency": 0, **limits})

    set_speed(bytes_per_second)
    return lambda: set_speed(-1)


def let_minutes_pass_with_progress(page, progress):
    """Skip 40 s each time that the expression `progress` has grown, until past the deadline."""
    for _ in range(4):
        page.wait_for_function(f"before => {progress} > before", arg=page.evaluate(progress))
        page.clock.fast_forward(40_000)


@pytest.mark.slow
def test_a_slow_upload_goes_on_while_it_makes_progress(page, tmp_path):
    numbers(30_000).to_csv(tmp_path / "large.csv", index=False)
    page.clock.install()
    page.goto("/#/new")
    chooser = page.get_by_label("Drop a file here")
    expect(chooser).to_be_visible()
    lift_limit = throttle(page, 50_000)

    chooser.set_input_files(tmp_path / "large.csv")
    let_minutes_pass_with_progress(page, "document.querySelector('progress').value")
    lift_limit()

    expect(region(page, "Data")).to_contain_text("30,000 rows")


@pytest.mark.slow
def test_a_slow_download_goes_on_while_it_makes_progress(page, embedded):
    page.clock.install()
    page.goto("/")
    model = embedded.train(small_spec(embedded))
    job = embedded.train(predict_spec(model, put_frame(embedded, numbers(200_000)), ranks=1))
    lift_limit = throttle(page, 50_000)
    page.evaluate(
        """async path => {
            const { send, SILENCE_MS } = await import("./static/api/requests.js");
            window.received = 0;
            const onChunk = (chunk) => (window.received += chunk.length);
            window.done = send(path, {onChunk, silenceMs: SILENCE_MS.transfer});
        }""",
        f"jobs/{job.id}/predictions",
    )

    let_minutes_pass_with_progress(page, "window.received")
    lift_limit()

    size = len(embedded.http.get(f"/v1/jobs/{job.id}/predictions").content)
    assert page.evaluate("window.done.then(() => window.received)") == size


@pytest.mark.slow
@pytest.mark.parametrize("site", ["proxied"], indirect=True)
def test_a_stalled_upload_ends_and_can_be_tried_again(page, site, tmp_path):
    numbers(50).to_csv(tmp_path / "small.csv", index=False)
    page.clock.install()
    sign_in(page, FIRST_KEY, "/#/new")

    with site.proxy.silent():
        page.get_by_label("Drop a file here").set_input_files(tmp_path / "small.csv")
        page.wait_for_function("() => document.querySelector('progress')?.position === 1")
        page.clock.fast_forward(60_000)
        expect(page.get_by_role("status")).to_contain_text("The service does not answer.")
    site.proxy.close_connections()
    button(page, "Try again").click()

    expect(region(page, "Data")).to_contain_text("50 rows")


@pytest.mark.slow
def test_an_upload_that_arrives_changed_is_refused(page, tmp_path):
    numbers(50).to_csv(tmp_path / "small.csv", index=False)
    page.goto("/#/new")
    page.route("**/v1/datasets?*", lambda route: route.continue_(post_data=b"a,b\n1,2\n"))

    page.get_by_label("Drop a file here").set_input_files(tmp_path / "small.csv")

    expect(page.get_by_role("status")).to_contain_text("damaged on its way")
