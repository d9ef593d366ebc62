"""The log files: their lines, levels and rotation, and destinations that fail."""

import gzip
import json
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import pytest

from support import handlers, wait_until
from support.prometheus import Page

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


def test_the_server_log_and_the_output_hold_each_line_of_the_others_once(site):
    server = site.torchserve("--models", "all", env={"METRICS_LOCATION": "logs/metrics"})
    server.predict("scripted", b'{"print": "said once"}')
    server.stop()
    for name, logger, message in [
        ("access_log.log", "main ACCESS_LOG", r'\S+ "POST /predictions/scripted .*'),
        ("model_log.log", r"\S+ MODEL_LOG", "said once"),
        ("metrics/ts_metrics.log", "main TS_METRICS", r"QueueTime\.Milliseconds:.*"),
        ("metrics/model_metrics.log", "main MODEL_METRICS", r"PredictionTime\.ms:.*"),
        ("ts_log.log", "main flambeau", "Inference API bind to: .*"),
    ]:
        assert len(re.findall(rf" - {message}$", server.log(name), re.M)) == 1, name
        for text in (server.log("ts_log.log"), server.output()):
            assert len(re.findall(rf"^{TIME} \[INFO \] {logger} - {message}$", text, re.M)) == 1


LOG4J = '<Loggers><!-- <Root level="debug"> --><Root level="WARN"/></Loggers>'


@pytest.mark.parametrize(
    ("arguments", "properties", "expected"),
    [
        ([], {"log_level": "debug"}, {"DEBUG", "INFO", "WARN"}),
        ([], {"log_level": "off"}, set()),
        (["--log-config", "log4j2.xml"], {}, {"WARN"}),
        ([], {"vmargs": "-Xmx1g -Dlog4j.configurationFile=file:log4j2.xml"}, {"WARN"}),
        (["--log-config", "log4j2.xml"], {"log_level": "info"}, {"INFO", "WARN"}),
    ],
)
def test_the_level_comes_from_the_setting_or_else_from_log4j(site, arguments, properties, expected):
    (site.folder / "log4j2.xml").write_text(LOG4J)
    server = site.torchserve("--models", "all", *arguments, properties=properties)
    server.stop()
    assert set(re.findall(rf"^{TIME} \[(\w+)", server.output(), re.M)) == expected
    assert bool(server.log("access_log.log")) == ("INFO" in expected)


def test_every_json_line_is_an_object(site):
    server = site.torchserve("--models", "all", properties={"log_format": "json"})
    words = 'é "quoted" \\ \t\x1b'
    reply = server.predict('scripted?a="b', json.dumps({"print": words}).encode())
    server.stop()
    lines = [json.loads(line) for line in server.output().splitlines()]
    assert all(datetime.fromisoformat(line["time"]).tzinfo for line in lines)
    assert [line["message"] for line in lines if line["logger"] == "MODEL_LOG"] == [words]
    access = json.loads(server.log("access_log.log").splitlines()[-1])
    assert (access["target"], access["status"]) == ('/predictions/scripted?a="b', 200)
    assert access["request_id"] == reply.headers["x-request-id"]


def test_files_roll_by_day_and_by_size_and_lose_no_line(site):
    logs = site.folder / "logs"
    logs.mkdir()
    (logs / "access_log.log").write_text("from another day\n")
    day = datetime.now().replace(year=2020, month=datetime.now().month % 12 + 1, day=15)
    os.utime(logs / "access_log.log", (day.timestamp(),) * 2)
    server = site.torchserve(properties={"log_roll_size": 1000}, ready=False)
    for number in range(4):
        server.inference.get(f"/ping?n={number}&{'x' * 1000}")
        wait_for_line(server, "access_log.log", f".*n={number}.*")
    server.stop()
    rolled = {
        p.name: gzip.decompress(p.read_bytes()).decode() for p in logs.glob("access_log.*.gz")
    }
    assert rolled.pop(f"access_log.{day:%d-%b}.log.gz") == "from another day\n"
    texts = [*rolled.values(), server.log("access_log.log")]
    assert sorted(re.findall(r"n=(\d)", text) for text in texts) == [["0"], ["1"], ["2"], ["3"]]


def test_no_line_is_dropped_while_a_full_file_is_being_compressed(site):
    logs = site.folder / "logs"
    logs.mkdir()
    # Compressing into a pipe takes until the test reads it. The day may change meanwhile.
    days = [datetime.now() + timedelta(days=days) for days in (0, 1)]
    pipes = [logs / f"access_log.{day:%d-%b}.log.gz.part" for day in days]
    for pipe in pipes:
        os.mkfifo(pipe)
    server = site.torchserve(properties={"log_roll_size": 1_000_000})
    with server.connect() as connection:
        # More than the 16 MiB that may wait for one destination.
        for number in range(1300):
            assert connection.request("GET", f"/ping?n={number}&{'x' * 16000}").status == 200
    assert Page(server).value("flambeau_log_lines_dropped_total") == 0
    wait_until(lambda: "?n=1299&" in server.log("access_log.log"), "the last line")

    # The server is killed in the middle of the compression, and its next start finishes that.
    server.send_signal(signal.SIGKILL)
    server.wait()
    for pipe in pipes:
        pipe.unlink()
    server = site.torchserve()
    wait_until(lambda: not (logs / "access_log.log.rolling").exists(), "the compression")
    (rolled,) = logs.glob("access_log.*.gz")
    text = gzip.decompress(rolled.read_bytes()).decode() + server.log("access_log.log")
    assert re.findall(r"\?n=(\d+)&", text) == [str(number) for number in range(1300)]


def test_a_file_that_another_program_moves_away_is_begun_again(site):
    server = site.torchserve()
    wait_for_line(server, "access_log.log", ".*health.*")
    (site.folder / "logs/access_log.log").rename(site.folder / "moved")
    server.inference.get("/ping")
    wait_for_line(server, "access_log.log", ".*/ping.*")


@pytest.mark.parametrize("fault", ["full disk", "blocked file", "unread output"])
def test_a_failing_destination_stalls_neither_serving_nor_stopping(site, fault):
    path = site.folder / "logs/access_log.log"
    path.parent.mkdir()
    reader, writer = os.pipe()
    with open(reader), open(writer, "w"):
        if fault == "unread output":
            (path.parent / "ts_metrics.log").symlink_to("/dev/full")  # Its complaint blocks too.
            flags = ("--foreground", "--ncs", "--ts-config", site.write_config(), "--models", "all")
            server = site.start_printing_to(writer, "torchserve", *flags)
        else:
            path.symlink_to("/dev/full") if fault == "full disk" else os.mkfifo(path)
            server = site.torchserve("--models", "all")
        with server.connect() as connection:
            # More than the 16 MiB that may wait for one destination.
            for _ in range(1 if fault == "full disk" else 2400):
                assert connection.request("GET", f"/ping?{'x' * 16000}").status == 200
        assert server.predict("scripted", b"{}").text == "ok"
        wait_until(lambda: Page(server).value("flambeau_log_lines_dropped_total"), "dropped lines")
        server.stop()
