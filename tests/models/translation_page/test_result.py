"""The result: when it may be copied, and what replaces it."""

import pytest
from selenium.webdriver.common.keys import Keys

from support import wait_until
from support.browser import INSECURE_HOST
from support.ports import HOST

from .steps import (
    BASE,
    MANY_LINES,
    choose,
    load,
    requests_ended,
    result,
    source,
    submit,
    submit_pasted,
    translate,
    wait_for_result,
)


def copy(page):
    page.click("#copy")
    return page.wait_for_text("#status", "Copied")


def clipboard(page):
    page.fill("#source", Keys.CONTROL, "v")
    return source(page)


@pytest.mark.parametrize("host", [HOST, INSECURE_HOST])
def test_copy_fills_the_clipboard(browser, url, host):
    load(browser, url.replace(HOST, host))
    assert browser.evaluate("'clipboard' in navigator") == (host == HOST)
    text = translate(browser, f"from\n{host}")
    copy(browser)
    assert clipboard(browser) == text


def test_copy_refuses_the_old_result_after_an_edit(page):
    translate(page, "first")
    copy(page)
    translate(page, "second")
    page.press("!")
    page.click("#copy")
    assert page.text("#status") == "Translate again to copy"
    assert page.find("#copy").get_attribute("aria-disabled") == "true"
    assert clipboard(page) == "kan_Knda: first"


def test_undoing_an_edit_makes_the_result_current_again(page):
    translate(page, "cut text")
    copy(page)
    page.find("#source").send_keys("!")
    assert page.texts("#notice, #status") == ["", "Out of date"]
    page.press(Keys.BACKSPACE)
    assert "was cut" in page.text("#notice")
    assert copy(page) == "Copied"


def test_copy_is_not_offered_for_the_old_result_during_a_translation(page, tmp_path):
    translate(page, "old")
    submit(page, f"hold {tmp_path / 'go'}")
    page.wait_for_text("#status", "Translating")
    assert page.texts("#copy") == []
    page.press("!")
    (tmp_path / "go").touch()
    page.wait_for_text("#status", "Out of date")
    assert page.find("#copy").get_attribute("aria-disabled") == "true"


def test_copy_says_when_the_result_is_unfinished(page, tmp_path):
    submit_pasted(page, f"{MANY_LINES}hold {tmp_path / 'go'}")
    page.wait_for_text("#result")
    page.click("#cancel")
    assert copy(page).startswith("Copied the first")
    assert clipboard(page) == result(page)


@pytest.mark.parametrize("blank_lines", [0, 2000])
def test_a_failed_request_keeps_the_last_result(page, blank_lines):
    translate(page, "good")
    submit_pasted(page, "\n" * blank_lines + "refuse No.")
    page.wait_for_text("#error", "No.")
    assert (result(page), page.text("#status")) == ("kan_Knda: good", "Out of date")


def test_a_kept_result_keeps_its_own_language(browser, proxy):
    load(browser, f"{proxy.url}{BASE}/")
    translate(browser, "good")
    proxy.own_status = 502
    choose(browser, "#to", "hebrew")
    browser.wait_for_text("#error")
    box = browser.find("#result")
    assert (box.text, box.get_attribute("lang")) == ("kan_Knda: good", "kn-Knda")
    assert box.value_of_css_property("direction") == "ltr"
    assert browser.find("#copy").get_attribute("aria-disabled") == "true"


def test_a_late_answer_does_not_replace_a_newer_one(page, tmp_path):
    submit(page, f"hold {tmp_path / 'go'}")
    page.wait_for_text("#status", "Translating")
    assert translate(page, "newer") == "kan_Knda: newer"
    (tmp_path / "go").touch()
    wait_until(lambda: requests_ended(page) == 2, "both requests to end")
    assert page.texts("#error, #result") == ["", "kan_Knda: newer"]


def test_new_text_starts_at_its_top(page):
    def scroll_down(box):
        page.evaluate("arguments[0].scrollTop = 300", page.find(box))
        assert position(box) == 300

    def position(box):
        return page.find(box).get_property("scrollTop")

    submit_pasted(page, "One.\n" * 100)
    wait_for_result(page)
    scroll_down("#result")
    submit_pasted(page, "Two.\n" * 100)
    wait_for_result(page)
    assert position("#result") == 0
    scroll_down("#result")
    scroll_down("#source")
    page.click("#swap")
    assert (position("#source"), position("#result")) == (0, 0)
