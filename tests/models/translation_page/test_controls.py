"""Translating, choosing languages, swapping, the theme and the key."""

import re

from selenium.webdriver.common.keys import Keys

from support import stand_in_translator

from .steps import choose, load, pair, submit, translate

MARKUP = "<img src=x onerror=alert(1)> <b>bold</b> &amp;"


def test_a_real_model_translates(browser, site):
    from huggingface_hub import hf_hub_download

    # On a slow line this outlasts the wait for a server.
    hf_hub_download("google-t5/t5-small", "model.safetensors")
    server = site.serve("hf://google-t5/t5-small")
    load(browser, server.inference.url)
    choose(browser, "#to", "german")
    browser.fill("#source", "The house is wonderful.\n\nThank you.")
    browser.click("#translate")
    first, blank, last = browser.wait_for_text("#result").split("\n")
    assert (first, blank) == ("Das Haus ist wunderbar.", "")
    assert "Dank" in last
    assert re.fullmatch(r"Translated in \d+\.\d\d s", browser.text("#status"))
    choose(browser, "#to", "fr")
    browser.wait_for_text("#result", "La maison")
    assert browser.find("#swap").get_attribute("title").endswith("cannot translate from French.")
    browser.click("#about")
    browser.wait_for_text("#facts", "t5-small")


def test_it_translates_under_a_base(browser, url):
    load(browser, url.rstrip("/"))
    assert pair(browser) == ["English", "Kannada"]
    assert translate(browser, "One.\n\n  Two.") == "kan_Knda: One.\n\n  kan_Knda: Two."
    assert browser.text("#status") == "Translated in 0.25 s"
    assert browser.take_complaints() == []


def test_languages_are_found_by_name_code_or_own_name(page):
    page.click("#to")
    names = page.texts("#options span")
    assert len(names) == len(stand_in_translator.CODES)
    assert names == sorted(names)
    for query, first in [
        ("GERM", "German"),
        ("es", "Spanish"),
        ("zho_hant", "Chinese (Traditional)"),
        ("francais", "French"),
        ("simpl chin", "Chinese (Simplified)"),
    ]:
        page.fill("#search", query)
        assert page.texts("#options span")[0] == first
    page.fill("#search", "klingon", Keys.ENTER)
    assert page.text("#no-match") == "This model has no such language."
    page.fill("#search", "dutch")
    page.click("#options li")
    assert pair(page) == ["English", "Dutch"]


def test_the_keyboard_alone_picks_a_language(page):
    page.press(Keys.SHIFT, Keys.TAB)
    page.press(Keys.ENTER)
    page.press("arabic", Keys.DOWN, Keys.DOWN, Keys.UP, Keys.ENTER)
    assert pair(page) == ["English", "Egyptian Arabic"]
    page.press(Keys.ENTER)  # The focus is back on the button.
    page.press(Keys.DOWN)
    assert page.text("[aria-selected] span") == "English"
    page.press(Keys.ESCAPE)
    assert page.texts("#picker") == []
    assert pair(page) == ["English", "Egyptian Arabic"]


def test_swap_exchanges_languages_texts_and_directions(page):
    def directions():
        return [page.find(box).value_of_css_property("direction") for box in ("#source", "#result")]

    choose(page, "#to", "hebrew")
    translate(page, "שלום")
    assert directions() == ["ltr", "rtl"]
    page.click("#swap")
    assert pair(page) == ["Hebrew", "English"]
    assert page.find("#source").get_property("value") == "heb_Hebr: שלום"
    assert page.text("#result") == "שלום"
    assert directions() == ["rtl", "ltr"]


def test_swap_keeps_text_that_was_not_translated_yet(page):
    translate(page, "old")
    page.fill("#source", "new")
    page.click("#swap")
    page.wait_for_text("#result", "eng_Latn: new")


def test_swap_says_why_it_cannot(page):
    choose(page, "#to", stand_in_translator.TARGET_ONLY)
    assert page.find("#swap").get_attribute("aria-disabled") == "true"
    page.click("#swap")
    assert page.text("#notice") == "This model cannot translate from Welsh."
    assert pair(page) == ["English", "Welsh"]


def test_the_switch_turns_splitting_off(page):
    translate(page, "One.")
    page.click("#split")
    page.wait_for_text("#result", "One. (unsplit)")


def test_markup_stays_text(page):
    assert stand_in_translator.MODEL in page.text("#model")
    assert translate(page, MARKUP) == f"kan_Knda: {MARKUP}"
    submit(page, f"refuse {MARKUP}")
    assert page.wait_for_text("#error") == MARKUP
    page.click("#about")
    assert page.wait_for_text("#facts td") == stand_in_translator.MODEL
    page.click("nav a")
    page.wait_for_text("#from", "English")


def test_the_theme_follows_the_system_until_chosen(page, url):
    def is_dark():
        colour = page.find("body").value_of_css_property("background-color")
        return int(re.findall(r"\d+", colour)[0]) < 128

    assert not is_dark()
    page.emulate(dark=True)
    assert is_dark()
    page.click("#theme")
    assert not is_dark()
    page.open(f"{url}about")
    assert not is_dark()
    page.evaluate("localStorage.clear()")


def test_it_fits_a_phone(page, url):
    page.emulate(width=320, height=640)
    choose(page, "#to", "zho_Hant")
    translate(page, "w" * 60)
    edges = "[...document.querySelectorAll('form *')].map((e) => e.getBoundingClientRect().right)"
    assert max(page.evaluate(edges)) <= 320
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    page.open(f"{url}about")
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_it_asks_for_a_key_when_the_server_does(browser, site):
    archive, env = stand_in_translator.install(site)
    keys_on = {"disable_token_authorization": "false"}
    server = site.torchserve("--models", archive.name, properties=keys_on, env=env)
    browser.open(server.inference.url)
    browser.wait_for_text("#key-form", "inference key")
    browser.press("wrong", Keys.ENTER)
    browser.wait_for_text("#key-error", "refused this key")
    browser.press(f" {server.key('inference')} ", Keys.ENTER)
    browser.wait_for_text("#from", "English")
    assert browser.texts("#key-form") == []
    assert translate(browser, "Hello") == "kan_Knda: Hello"
    browser.click("#about")
    assert browser.wait_for_text("#facts td") == stand_in_translator.MODEL
