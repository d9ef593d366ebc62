"""What the page remembers when the visitor leaves it and comes back."""

import pytest
from selenium.webdriver.common.keys import Keys

from support import stand_in_translator

from .steps import (
    MANY_LINES,
    choose,
    load,
    pair,
    paste,
    result,
    source,
    submit_pasted,
    translate,
    wait_for_languages,
    wait_for_result,
)


def reload(page):
    page.driver.refresh()
    wait_for_languages(page)


def visit_about(page):
    page.click("#about")
    page.wait_for_text("#facts")


def about_and_home(page):
    visit_about(page)
    page.click("nav a")
    wait_for_languages(page)


def about_and_back(page):
    visit_about(page)
    page.driver.back()
    wait_for_languages(page)


def about_and_back_to_a_discarded_page(page):
    # Chromium does not keep a page alive for Back if it has an unload handler.
    page.evaluate("addEventListener('unload', () => {})")
    about_and_back(page)


@pytest.mark.parametrize("leave", [reload, about_and_home, about_and_back_to_a_discarded_page])
def test_the_page_comes_back_as_it_was_left(page, leave):
    choose(page, "#from", "german")
    choose(page, "#to", "hebrew")
    page.click("#split")
    translation = translate(page, "cut Hallo")
    leave(page)
    assert pair(page) == ["German", "Hebrew"]
    assert (source(page), result(page)) == ("cut Hallo", translation)
    assert page.find("#result").value_of_css_property("direction") == "rtl"
    assert "was cut" in page.text("#notice")
    assert translate(page, "Welt") == "heb_Hebr: Welt (unsplit)"


def test_back_shows_the_newest_text(page):
    translate(page, "older")
    about_and_home(page)
    choose(page, "#to", "french")
    translate(page, "newer")
    page.driver.back()
    page.wait_for_text("#facts")
    page.driver.back()
    page.wait_for_text("#result")
    wait_for_languages(page)
    assert (pair(page)[1], source(page), result(page)) == ("French", "newer", "fra_Latn: newer")


def test_an_edit_is_remembered_and_its_result_stays_out_of_date(page):
    translate(page, "old")
    page.fill("#source", "new")
    reload(page)
    assert (source(page), result(page)) == ("new", "kan_Knda: old")
    assert page.text("#status") == "Out of date"


def test_long_work_can_be_continued_after_a_reload(page, tmp_path):
    submit_pasted(page, f"{MANY_LINES}hold {tmp_path / 'go'}")
    page.wait_for_text("#result")
    reload(page)
    assert page.text("#status").startswith("Stopped at")
    (tmp_path / "go").touch()
    page.click("#translate")
    assert wait_for_result(page).replace("kan_Knda: ", "") == source(page)


def test_the_text_stays_in_its_tab_and_the_key_is_not_stored(browser, site):
    archive, env = stand_in_translator.install(site)
    keys_on = {"disable_token_authorization": "false"}
    server = site.torchserve("--models", archive.name, properties=keys_on, env=env)

    def give_key():
        browser.wait_for_text("#key-form")
        browser.press(server.key("inference"), Keys.ENTER)
        wait_for_languages(browser)

    browser.open(server.inference.url)
    give_key()
    choose(browser, "#to", "french")
    translate(browser, "private")
    browser.driver.refresh()
    browser.wait_for_text("#key-form")
    browser.driver.refresh()  # This time the page has never learnt the model's languages.
    give_key()
    assert (pair(browser)[1], result(browser)) == ("French", "fra_Latn: private")
    assert server.key("inference") not in str(browser.evaluate("Object.entries(sessionStorage)"))
    assert browser.evaluate("[localStorage.length, document.cookie, location.hash]") == [0, "", ""]


def test_a_language_that_the_model_lacks_gives_way_to_the_default(page, url):
    choose(page, "#to", "french")
    translate(page, "Hello")
    visit_about(page)
    page.evaluate(
        "Object.entries(sessionStorage).forEach("
        "([name, state]) => sessionStorage.setItem(name, state.replaceAll('fra_', 'xxx_')))"
    )
    load(page, url)
    assert (pair(page), source(page)) == (["English", "Kannada"], "Hello")
    assert page.text("#status") == "Out of date"


def test_a_text_too_large_to_store_does_not_bring_back_an_older_one(page):
    translate(page, "older")
    reload(page)
    choose(page, "#to", "french")
    wait_for_result(page)
    page.evaluate("source.hidden = true")  # Laying out so much text would take long.
    paste(page, "x" * 6_000_000)
    reload(page)
    assert (pair(page)[1], source(page), result(page)) == ("French", "", "")


def test_it_works_where_storage_is_blocked(browser, url):
    browser.run_before_each_page(
        "Object.defineProperty(window, 'sessionStorage', {get() { throw new Error('blocked') }})"
    )
    load(browser, url)
    choose(browser, "#to", "french")
    assert translate(browser, "Hello") == "fra_Latn: Hello"
    about_and_back_to_a_discarded_page(browser)
    assert (pair(browser)[1], source(browser), result(browser)) == ("Kannada", "", "")
