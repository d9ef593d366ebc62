"""A browser, and a server whose model is the stand-in translator."""

import re

import pytest

from support import stand_in_translator
from support.browser import Browser
from support.prefix_proxy import PrefixProxy

from .steps import BASE, load

# Chromium logs each refusal, however well the page handles it.
REFUSED_CALL = re.compile(r"/(translate|languages) - Failed to load resource")


@pytest.fixture(scope="package")
def chromium():
    with Browser() as browser:
        yield browser


@pytest.fixture
def browser(chromium):
    """A new tab, because the page remembers its text for as long as a tab lasts."""
    driver = chromium.driver
    first_tab = driver.current_window_handle
    driver.switch_to.new_window("tab")
    chromium.emulate()
    yield chromium
    complaints = chromium.take_complaints()
    driver.close()
    driver.switch_to.window(first_tab)
    assert [line for line in complaints if not REFUSED_CALL.search(line)] == []


@pytest.fixture(scope="module")
def server(module_site):
    archive, env = stand_in_translator.install(module_site)
    return module_site.serve(archive, "--translation-base", BASE, env=env)


@pytest.fixture
def url(server):
    return f"{server.inference.url}{BASE}/"


@pytest.fixture
def page(browser, url):
    load(browser, url)
    return browser


@pytest.fixture
def proxy(server):
    with PrefixProxy(server.inference) as proxy:
        yield proxy
