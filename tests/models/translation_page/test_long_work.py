"""Long texts, which the page sends in parts: their progress, Cancel, and the size limit."""

import json
import random

import pytest
from selenium.webdriver.common.keys import Keys

from support import stand_in_translator, wait_until

from .steps import (
    BASE,
    MANY_LINES,
    load,
    requests_ended,
    result,
    source,
    submit,
    submit_pasted,
    translate,
    wait_for_result,
)

RECORD_SOURCES = """
    const sent = (window.sent = []);
    const send = window.fetch;
    window.fetch = (path, options) => {
      sent.push(...JSON.parse(options.body).source);
      return send(path, options);
    };
"""


def in_one_request(server, text):
    body = json.dumps({"source": text, "tgt_lang": "kan_Knda"}).encode()
    reply = server.inference.post(f"{BASE}/translate", body, {"Content-Type": "application/json"})
    return reply.ok()["translation"][0]


@pytest.mark.parametrize("seed", range(3))
def test_the_parts_add_up_to_what_one_request_gives(page, server, seed):
    pieces = ["\n", "\n", "\n\n", " ", "\t", "\u00a0", "Some words. ", "🐶", "東京。"]
    pieces += ["\n" * 1500, "A long line. " * 200]
    text = "".join(random.Random(seed).choices(pieces, [50] * 9 + [1, 2], k=1500))
    page.driver.execute_script(RECORD_SOURCES)
    submit_pasted(page, text)
    assert wait_for_result(page) == in_one_request(server, text)
    sent = page.evaluate("sent")
    assert len(sent) > 2
    assert "".join(sent) == text


def test_progress_shows_how_much_is_done(page, server, tmp_path):
    text = f"{MANY_LINES}hold {tmp_path / 'go'}\n{MANY_LINES}"
    submit_pasted(page, text)
    wait_until(lambda: requests_ended(page) == 2 and "line number 60" in result(page), "two parts")
    done = result(page).replace("kan_Knda: ", "")
    percent = 100 * len(done) // len(text)
    assert text.startswith(done)
    assert page.find("#progress").get_property("value") == percent
    assert page.text("#amount").startswith(f"{percent}%")
    assert page.find("#result").get_attribute("aria-busy") == "true"
    page.evaluate("result.scrollTop = 300")
    (tmp_path / "go").touch()
    assert wait_for_result(page) == in_one_request(server, text)
    assert page.texts("#progress, #amount, #cancel") == []
    assert page.find("#result").get_attribute("aria-busy") == "false"
    assert page.evaluate("result.scrollTop") == 300


def test_cancel_aborts_the_request_and_keeps_the_last_result(page, tmp_path):
    translate(page, "old")
    submit(page, f"hold {tmp_path / 'never'}")
    page.wait_for_text("#cancel")
    for _ in range(4):  # The switch, Translate, the result, and Cancel.
        page.press(Keys.TAB)
    page.press(Keys.ENTER)
    wait_until(lambda: requests_ended(page) == 2, "the request to be aborted")
    assert page.texts("#error, #result, #status") == ["", "kan_Knda: old", "Cancelled"]
    assert page.evaluate("document.activeElement.id") == "translate"


def test_translate_continues_where_cancel_stopped(page, server, tmp_path):
    text = f"cut first\n{MANY_LINES}hold {tmp_path / 'go'}"
    submit_pasted(page, text)
    page.wait_for_text("#result")
    page.click("#cancel")
    assert page.text("#status").startswith("Stopped at")
    assert "Press Translate to continue" in page.text("#notice")
    done = result(page).replace("kan_Knda: ", "")
    (tmp_path / "go").touch()
    page.driver.execute_script(RECORD_SOURCES)
    page.click("#translate")
    assert wait_for_result(page) == in_one_request(server, text)
    assert done + "".join(page.evaluate("sent")) == text
    (notice,) = page.texts("#notice p")
    assert "was cut" in notice


def test_a_failure_keeps_the_parts_that_are_done_and_swap_keeps_the_rest(page):
    text = f"{MANY_LINES}refuse No."
    submit_pasted(page, text)
    page.wait_for_text("#error", "No.")
    assert page.text("#status").startswith("Stopped at")
    assert result(page).startswith("kan_Knda: This is line number 0")
    page.click("#swap")
    page.wait_for_text("#result", "eng_Latn")
    assert source(page) == text


def test_about_does_not_stop_the_work(page, tmp_path):
    submit(page, f"hold {tmp_path / 'go'}")
    page.click("#about")
    page.wait_for_text("#about-dialog #facts")
    page.press(Keys.ESCAPE)
    (tmp_path / "go").touch()
    assert wait_for_result(page).startswith("kan_Knda: hold")


def test_only_a_single_paragraph_can_be_too_long(browser, site):
    archive, env = stand_in_translator.install(site)
    server = site.serve(archive, "--max-request-size", "600", env=env)
    load(browser, server.inference.url)
    submit_pasted(browser, MANY_LINES)
    assert wait_for_result(browser).replace("kan_Knda: ", "") == MANY_LINES
    submit_pasted(browser, "Short.\n\n" + "On and on it goes. " * 40 + "\nShort.")
    assert browser.wait_for_text("#error") == (
        "The paragraph that begins “On and on it goes. On and on i…” is too long for this server."
        " Break it into shorter ones."
    )


@pytest.mark.parametrize("chars", [1_000_001, 7_000_000], ids=["characters", "bytes"])
def test_the_default_limits_are_explained_too(page, chars):
    page.evaluate("source.hidden = true")  # Laying out so much text would take long.
    submit_pasted(page, "x" * chars)
    assert "is too long for this server" in page.wait_for_text("#error")


def test_half_of_an_emoji_does_not_fail_the_text(page):
    page.evaluate("void (source.value = 'dog ' + '🐶'[0])")
    page.click("#translate")
    assert wait_for_result(page) == "kan_Knda: dog \ufffd"
