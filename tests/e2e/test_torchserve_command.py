"""`torchserve`: starting, stopping and the start-up models."""

import shutil
import socket

import pytest

from support import handlers, wait_until
from support.ports import HOST, is_listening


@pytest.fixture(autouse=True)
def configured(site):
    site.add_model("echo", handlers.ECHO)
    site.write_config()


def start_in_background(site, *arguments):
    return site.start("torchserve", "--start", "--ncs", "--model-store", "store", *arguments)


def test_start_returns_with_the_server_listening_and_stop_waits_for_it(site):
    server = start_in_background(site, "--models", "echo.mar")
    assert server.command.wait() == 0
    assert server.process.pid != server.command.pid
    assert server.predict("echo", b"hello").body == b"hello"
    workers = server.process.descendants()

    stopped = site.run("torchserve", "--stop")
    assert (stopped.returncode, stopped.stdout) == (0, "TorchServe has stopped.\n")
    assert not is_listening(site.ports.inference)
    assert not any(worker.is_running() for worker in workers)
    assert not site.pid_file.exists()


def test_foreground_runs_the_server_in_the_command_itself(site):
    server = site.torchserve()
    assert site.pid_file.read_text() == str(server.command.pid)
    assert site.run("torchserve", "--stop").returncode == 0
    assert server.wait() == 0


def test_a_second_start_is_refused_and_harms_nothing(site):
    server = start_in_background(site, "--models", "echo.mar")
    second = site.run("torchserve", "--start", "--ncs", "--model-store", "store")
    assert second.returncode == 1
    assert "TorchServe is already running" in second.stdout
    assert site.pid_file.read_text() == str(server.process.pid)
    assert server.predict("echo").status == 200


def test_stop_and_start_find_the_server_after_its_pid_file_is_deleted(site):
    server = site.torchserve()
    site.pid_file.unlink()
    second = site.run("torchserve", "--start", "--ncs", "--model-store", "store")
    assert "TorchServe is already running" in second.stdout
    site.pid_file.unlink()
    assert site.run("torchserve", "--stop").stdout == "TorchServe has stopped.\n"
    assert not is_listening(site.ports.inference)
    assert server.wait() == 0
    assert not site.pid_file.exists()


def test_the_pid_file_returns_even_if_its_folder_was_deleted(site):
    server = site.torchserve()
    shutil.rmtree(site.temp)
    pid = str(server.process.pid)
    wait_until(lambda: site.pid_file.exists() and site.pid_file.read_text() == pid, "the pid file")


def test_stop_with_nothing_running(site):
    result = site.run("torchserve", "--stop")
    assert (result.returncode, result.stdout) == (0, "TorchServe is not currently running.\n")


@pytest.mark.parametrize("content", ["", "99999999"])
def test_a_pid_file_that_was_left_behind_does_not_block_a_start(site, content):
    site.pid_file.write_text(content)
    assert start_in_background(site).inference.get("/ping").status == 200


def test_version(site):
    result = site.run("torchserve", "--version")
    assert result.returncode == 0
    assert result.stdout.startswith("TorchServe Version is 0.12.0")


def test_flags_may_be_shortened_and_start_is_the_default(site):
    site.write_config({"disable_token_authorization": None, "enable_model_api": None})
    flags = ["--no-config", "--model-st=store", "--dt", "--enable-model", "--models", "a=echo.mar"]
    server = site.start("torchserve", *flags)
    server.management.delete("/models/a").ok()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("--start", 1, "Missing mandatory parameter --model-store"),
        ("--start --model-store absent", 1, "--model-store directory not found: absent"),
        ("--model-store store --ts-config absent", 1, "--ts-config file not found: absent"),
        ("--model-store store --workflow-store no", 1, "--workflow-store directory not found: no"),
        ("--start --stop", 2, "--stop"),
        ("--model store", 2, "--model-store"),
        ("--model-store", 2, "--model-store"),
        ("--no-such-flag", 2, "--no-such-flag"),
    ],
)
def test_a_bad_command_line_is_explained(site, arguments, status, message):
    site.write_config({"model_store": None})
    result = site.run("torchserve", *arguments.split())
    assert result.returncode == status
    assert message in result.stdout


def test_a_port_in_use_fails_the_start(site):
    with socket.create_server((HOST, site.ports.management)):
        result = site.run("torchserve", "--start", "--ncs", "--model-store", "store")
    assert result.returncode == 1
    assert str(site.ports.management) in result.stdout
    assert "in use" in result.stdout
    assert site.run("torchserve", "--stop").stdout == "TorchServe is not currently running.\n"


def test_models_takes_names_and_lists(site):
    server = site.torchserve("--models", "echo.mar", "a=echo.mar,b=echo.mar")
    assert server.model_names() == ["a", "b", "echo"]
    assert server.describe("b")["loadedAtStartup"] is True


def test_models_all_loads_the_archives_in_the_store(site):
    site.add_model("other", handlers.ECHO)
    site.add_model(".hidden", handlers.ECHO, name="hidden")
    (site.store / "notes.txt").write_text("not a model")
    assert site.torchserve("--models", "ALL").model_names() == ["echo", "other"]


def test_start_up_models_that_fail_are_named_and_the_rest_serve(site):
    (site.store / "damaged.mar").write_text("not a zip")
    site.add_model("unloadable", "import a_missing_module")
    models = ["absent.mar", "damaged.mar", "unloadable.mar", "echo.mar"]
    server = site.torchserve("--models", *models, ready=False)

    assert server.predict("echo", b"hello").body == b"hello"
    for message in (
        "Failed to load model: absent.mar",
        "Failed to load model: damaged.mar",
        "No module named 'a_missing_module'",
    ):
        wait_until(lambda message=message: message in server.output(), repr(message))
    assert server.inference.get("/v2/health/ready").status == 503
