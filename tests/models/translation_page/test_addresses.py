"""Every address that leads to the page or to About gives a styled page whose links work."""

import pytest

from support import stand_in_translator
from support.prefix_proxy import PrefixProxy

from .steps import BASE, load, translate, wait_for_languages


@pytest.fixture(params=["direct", "proxied"])
def root(request, server, proxy):
    return server.inference.url if request.param == "direct" else proxy.url


def is_styled(page):
    return page.find("header").value_of_css_property("display") == "flex"


@pytest.mark.parametrize("ending", ["", "//", "/static/index.html"])
def test_the_page_has_one_address(browser, root, ending):
    browser.open(f"{root}{BASE}{ending}")
    assert browser.driver.current_url == f"{root}{BASE}/"
    assert is_styled(browser)
    assert translate(browser, "Hello") == "kan_Knda: Hello"


@pytest.mark.parametrize("ending", ["", "/", "///"])
def test_about_is_styled_and_leads_home(browser, root, ending):
    browser.open(f"{root}{BASE}/about{ending}")
    assert is_styled(browser)
    browser.click("nav a")
    wait_for_languages(browser)
    assert browser.driver.current_url == f"{root}{BASE}/"


@pytest.mark.parametrize("ending", ["/", "//"])
def test_the_root_leads_to_the_page(browser, root, ending):
    browser.open(root + ending)
    if ending == "/":
        browser.click("a")
    assert browser.driver.current_url == f"{root}{BASE}/"
    browser.take_complaints()  # The link's page has no icon.


def test_a_proxys_prefix_needs_no_slash(browser, site):
    archive, env = stand_in_translator.install(site)
    server = site.serve(archive, env=env)
    with PrefixProxy(server.inference) as proxy:
        load(browser, proxy.url)
        assert browser.driver.current_url == f"{proxy.url}/"
        assert translate(browser, "Hello") == "kan_Knda: Hello"
        browser.take_complaints()  # The first address found none of its files.
        browser.open(f"{proxy.url}/about/")
        assert is_styled(browser)
