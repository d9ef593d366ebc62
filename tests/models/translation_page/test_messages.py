"""Errors and notices: their words, and that a phone shows them."""

import pytest
from selenium.webdriver.common.keys import Keys

from support import stand_in_translator, wait_until

from .steps import (
    BASE,
    MANY_LINES,
    choose,
    is_on_screen,
    load,
    submit,
    submit_pasted,
    translate,
    wait_for_result,
)

PHONES = [{"width": 320, "height": 568}, {"width": 375, "height": 667}]


def details(page):
    page.click("#detail summary")
    return page.text("#detail-text")


@pytest.mark.parametrize(
    ("command", "words"),
    [("cut", "was cut"), ("lose", "could not be kept"), ("shorten", "sentences may be missing")],
)
def test_each_flaw_has_a_notice(page, command, words):
    submit_pasted(page, f"{command} this\n{MANY_LINES}{command} that\n{MANY_LINES}")
    wait_for_result(page)
    (notice,) = page.texts("#notice p")
    assert words in notice
    translate(page, "whole")
    assert page.text("#notice") == ""


def test_splitting_is_suggested_only_while_it_is_off(page):
    translate(page, "shorten")
    assert "Split into sentences" not in page.text("#notice")
    page.click("#split")
    assert "Split into sentences" in page.wait_for_text("#notice")


@pytest.mark.parametrize("phone", PHONES, ids=str)
def test_a_phone_shows_the_notices(page, phone):
    page.emulate(**phone)
    choose(page, "#to", stand_in_translator.TARGET_ONLY)
    submit_pasted(page, f"cut\nlose\nshorten\n{MANY_LINES}")
    wait_for_result(page)
    assert is_on_screen(page, "#notice")
    assert len(page.texts("#notice p")) == 3
    page.evaluate("scrollTo(0, 0)")
    page.click("#swap")
    assert "cannot translate from" in page.text("#notice")
    assert is_on_screen(page, "#notice")


@pytest.mark.parametrize("phone", PHONES, ids=str)
def test_a_phone_shows_progress_and_then_the_error(page, phone, tmp_path):
    page.emulate(**phone)
    submit_pasted(page, f"{MANY_LINES}hold {tmp_path / 'go'}\nrefuse No.")
    page.wait_for_text("#amount", "%")
    assert all(is_on_screen(page, each) for each in ("#progress", "#amount", "#cancel"))
    (tmp_path / "go").touch()
    page.wait_for_text("#error")
    assert is_on_screen(page, "#error")


def test_a_phone_shows_why_a_key_was_refused(browser, site):
    archive, env = stand_in_translator.install(site)
    keys_on = {"disable_token_authorization": "false"}
    server = site.torchserve("--models", archive.name, properties=keys_on, env=env)
    browser.emulate(**PHONES[0])
    browser.open(server.inference.url)
    browser.wait_for_text("#key-form")
    browser.press("wrong", Keys.ENTER)
    browser.wait_for_text("#key-form", "refused this key")
    assert is_on_screen(browser, "#key-form")


def test_a_stopping_server_is_explained(browser, site, tmp_path):
    archive, env = stand_in_translator.install(site)
    server = site.serve(archive, "--shutdown-timeout", "0", env=env)
    load(browser, server.inference.url)
    submit(browser, f"hold {tmp_path / 'never'}")
    wait_until((tmp_path / "never.waiting").exists, "the request to reach the model")
    server.stop()
    assert browser.wait_for_text("#error") == "The server is stopping. Try again when it is back."
    assert "shutting down" in details(browser)
    submit(browser, "Hello")
    browser.wait_for_text("#error", "cannot be reached")
    assert browser.texts("#detail") == []


def test_the_servers_own_words_are_only_in_the_details(browser, site):
    archive, env = stand_in_translator.install(site)
    server = site.torchserve("--models", archive.name, env=env)
    load(browser, server.inference.url)

    def check(text, words, own_words):
        submit(browser, text)
        message = browser.wait_for_text("#error")
        assert words in message
        assert own_words not in browser.text("main")
        assert own_words in details(browser)

    check("raise", "Something went wrong", "Prediction failed")
    check("crash", "Something went wrong", "Worker died")
    server.management.put("/models/stand-in?min_worker=0&synchronous=true").ok()
    check("Hello", "busy or not ready", "scale workers API")
    server.management.delete("/models/stand-in").ok()
    check("Hello", "no translation model", "API document")


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (200, "did not come from the translation server"),
        (403, "sign in"),
        (413, "too long for this server"),
        (429, "busy"),
        (502, "cannot be reached"),
        (504, "took too long"),
    ],
)
def test_a_proxys_own_page_is_explained(browser, proxy, status, words):
    load(browser, f"{proxy.url}{BASE}/")
    proxy.own_status = status
    submit(browser, "Hello")
    assert words in browser.wait_for_text("#error")
