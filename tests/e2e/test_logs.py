"""The access log and the model log."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import handlers, wait_until

TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d,\d{3}"


@pytest.fixture(autouse=True)
def scripted(site):
    site.add_model("scripted", handlers.SCRIPTED)


def wait_for_line(server, name, pattern):
    wait_until(lambda: re.search(f"^{pattern}$", server.log(name), re.M), f"{pattern} in {name}")


def test_the_access_log_has_a_line_for_each_reply_while_the_server_runs(site):
    server = site.torchserve("--models", "all")
    with server.connect() as connection:
        connection.request("POST", "/predictions/scripted?a=%20b", b'{"status": 201}')
        connection.request("PUT", "/nothing")
        client = rf"{TIME} - /127\.0\.0\.1:{connection.socket.getsockname()[1]}"
    server.management.get("/models/absent")

    for line in (
        rf'{client} "POST /predictions/scripted\?a=%20b HTTP/1\.1" 201 \d+',
        rf'{client} "PUT /nothing HTTP/1\.1" 404 \d+',
        r'.* "GET /models/absent HTTP/1\.1" 404 \d+',
    ):
        wait_for_line(server, "access_log.log", line)


def test_stopping_loses_no_buffered_line(site):
    server = site.torchserve("--models", "all")

    def client(number):
        with server.connect() as connection:
            for index in range(number * 250, (number + 1) * 250):
                connection.request("POST", f"/predictions/scripted?n={index}", b"{}")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(client, range(8)))
    server.stop()
    numbers = re.findall(r'\?n=(\d+) HTTP/1\.1" 200 \d+$', server.log("access_log.log"), re.M)
    assert sorted(map(int, numbers)) == list(range(2000))


def test_what_a_handler_prints_goes_to_the_model_log(site):
    server = site.torchserve("--models", "all")
    assert server.predict("scripted", b'{"print": "100%s of it"}').text == "ok"
    line = rf"{TIME} \[INFO \] W-9000-scripted_1\.0-stdout MODEL_LOG - 100%s of it"
    wait_for_line(server, "model_log.log", line)


def test_log_location_moves_the_logs(site):
    server = site.torchserve(env={"LOG_LOCATION": "elsewhere"})
    server.inference.get("/ping")
    server.stop()
    assert '"GET /ping HTTP/1.1" 200' in (site.folder / "elsewhere/access_log.log").read_text()
    assert server.log("access_log.log") == ""
