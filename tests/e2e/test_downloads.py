"""Archives that come from a URL, and web servers that misbehave."""

import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread
from urllib.parse import quote

import pytest

from support import handlers, wait_until, write_archive
from support.ports import HOST


class Web(ThreadingHTTPServer):
    """Answers every path with `archive`, unless `faults` has a way for that path to go wrong."""

    def __init__(self, archive):
        super().__init__((HOST, 0), WebHandler)
        self.url = f"http://{HOST}:{self.server_port}"
        self.archive = archive
        self.faults = {}
        self.asked = []
        self.resume = Event()


class WebHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        web = self.server
        web.asked.append(self.path)
        fault = web.faults.get(self.path, "")
        body = b"<html>Sign in</html>" if fault == "not an archive" else web.archive
        if fault == "404":
            self.send_error(404)
            return
        redirects = fault.startswith(("/", "file:"))
        self.send_response(302 if redirects else 200)
        if redirects:
            self.send_header("Location", fault)
        self.send_header("Content-Length", str(2**40 if fault == "huge" else len(body)))
        self.end_headers()
        self.wfile.write(body[:10])
        if fault == "stall":
            web.resume.wait()
        if fault != "cut off":
            self.wfile.write(body[10:])

    def log_message(self, *_):
        pass


@pytest.fixture
def web(site):
    with Web(write_archive(site.folder / "fetched.mar", handlers.ECHO).read_bytes()) as web:
        web.handle_error = lambda *_: None  # The server hangs up on the faulty answers.
        Thread(target=web.serve_forever, args=(0.02,), daemon=True).start()
        yield web
        web.resume.set()
        web.shutdown()


def register(server, url):
    return server.management.begin("POST", f"/models?url={quote(url)}")


def files(site):
    """All that a registration could leave."""
    found = [*site.store.rglob("*"), *site.temp.rglob("*")]
    return [path for path in found if path != site.pid_file and path != site.temp / "models"]


@pytest.mark.parametrize(
    ("fault", "status", "kind", "cause"),
    [
        ("404", 400, "DownloadArchiveException", "404"),
        ("stall", 400, "DownloadArchiveException", "download_stall_timeout"),
        ("cut off", 400, "DownloadArchiveException", "bytes"),
        ("huge", 400, "DownloadArchiveException", "max_archive_size"),
        ("not an archive", 400, "InvalidModelException", "fetched.mar"),
        ("/public/fetched.mar", 400, "DownloadArchiveException", "redirects more than 10 times"),
        ("/private/fetched.mar", 404, "ModelNotFoundException", "allowed_urls"),
        ("/public/%2e%2E/private/fetched.mar", 404, "ModelNotFoundException", "Relative path"),
        ("file:///fetched.mar", 404, "ModelNotFoundException", "allowed_urls"),
    ],
)
def test_a_failed_download_leaves_nothing_and_can_be_tried_again(
    site, web, fault, status, kind, cause
):
    properties = {"allowed_urls": f"{web.url}/public/.*,file://.*"}
    if fault == "stall":
        properties["download_stall_timeout"] = 1
    server = site.torchserve(properties=properties)
    url = f"{web.url}/public/fetched.mar"
    web.faults["/public/fetched.mar"] = fault
    reply = register(server, url).result()
    assert reply.error()[:2] == (status, kind)
    assert cause in reply.text
    assert set(web.asked) == {"/public/fetched.mar"}
    assert (server.model_names(), files(site)) == ([], [])

    web.faults.clear()
    register(server, url).result().ok()
    assert server.predict("fetched", b"again").body == b"again"


def test_escaped_dots_do_not_leave_an_allowed_folder(site, web):
    server = site.torchserve(properties={"allowed_urls": f"{web.url}/public/.*"})
    for dots in ("%2e%2e/", ".%2E%2f"):
        url = f"{web.url}/public/{dots}private/fetched.mar"
        message = f"Relative path is not allowed in url: {url}"
        assert register(server, url).result().error() == (404, "ModelNotFoundException", message)
    assert web.asked == []


def test_a_redirect_is_followed_and_unregistering_deletes_the_copy(site, web):
    server = site.torchserve()
    web.faults["/fetched.mar?token=1"] = "/blobs/1234"
    register(server, f"{web.url}/fetched.mar?token=1").result().ok()
    assert (site.store / "fetched.mar").read_bytes() == web.archive
    server.management.delete("/models/fetched").ok()
    assert files(site) == []


def test_a_download_whose_handler_cannot_load_is_deleted(site, web):
    web.archive = write_archive(site.folder / "broken.mar", "import absent").read_bytes()
    server = site.torchserve()
    assert register(server, f"{web.url}/broken.mar").result().status == 500
    assert files(site) == []


def test_stalled_downloads_hold_up_neither_serving_nor_stopping(site, web):
    site.add_model("echo", handlers.ECHO)
    server = site.torchserve("--models", "echo.mar", properties={"download_stall_timeout": 3600})
    web.faults = {f"/{number}.mar": "stall" for number in range(6)}
    stalled = [register(server, web.url + path) for path in web.faults]
    wait_until(lambda: len(web.asked) == 6, "the downloads to begin")
    assert server.predict("echo", b"meanwhile").body == b"meanwhile"
    server.management.post("/models?url=echo.mar&model_name=other").ok()
    assert not any(reply.done() for reply in stalled)
    server.stop()
    assert [reply.result().status for reply in stalled] == [503] * 6
    assert files(site) == [site.store / "echo.mar"]


def test_start_up_downloads_run_together_and_are_reused_by_the_next_start(site, web):
    web.faults = {"/a.mar": "stall", "/b.mar": "stall"}

    def resume_once_both_have_begun():
        wait_until(lambda: len(web.asked) == 2, "both downloads")
        web.resume.set()

    Thread(target=resume_once_both_have_begun, daemon=True).start()
    for _ in range(2):
        server = site.torchserve("--models", f"a={web.url}/a.mar", f"b={web.url}/b.mar")
        assert server.model_names() == ["a", "b"]
        server.stop()
    assert sorted(web.asked) == ["/a.mar", "/b.mar"]
    assert re.search(r"Using \S+/a\.mar, which is already in the store", server.output())


@pytest.mark.parametrize("parameter", [f"model_name={'x' * 256}", "runtime=LSP"])
def test_nothing_is_downloaded_for_a_registration_that_cannot_succeed(site, web, parameter):
    reply = site.torchserve().management.post(f"/models?url={web.url}/fetched.mar&{parameter}")
    assert (reply.status, web.asked) == (400, [])
