"""Real JupyterLab, Notebook 7 and Voilà in Chromium, on loopback. One server has all three."""

import contextlib
import os
import re
import shutil
import sys
from pathlib import Path
from urllib.parse import urlsplit

import nbformat
from playwright.sync_api import expect, sync_playwright
from serving import served

ROOT = Path(__file__).parents[2]
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
PATHS = {"lab": "/lab/tree", "notebook": "/notebooks", "voila": "/voila/render"}
KERNEL_IS_IDLE = {"lab": ".jp-StatusBar-Left:has-text('Idle')", "notebook": ".jp-NotebookKernelStatus-fade:empty"}
SETTINGS = {
    "notebook-extension/tracker": '{"windowingMode": "none"}',
    "apputils-extension/notification": '{"fetchNews": "false", "checkForUpdates": false}',
}


def lab_server(folder, theme="JupyterLab Light"):
    """Run `kernelviz lab folder`, and return a context that gives the URL that it prints."""
    for name, text in {**SETTINGS, "apputils-extension/themes": f'{{"theme": "{theme}"}}'}.items():
        path = folder / ".settings" / "@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = {**os.environ, "PATH": path, "PYTHONPATH": str(ROOT)}
    return served([sys.executable, "-m", "kernelviz", "lab", "."], variables, folder)


def write_notebook(path, cells):
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    code = [nbformat.v4.new_code_cell(cell) for cell in cells]
    nbformat.write(nbformat.v4.new_notebook(cells=code, metadata={"kernelspec": kernel}), path)


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)
        yield browser
        browser.close()


def _described(line):
    """Return a console line's text, with the URL of a failed request, which Chromium leaves out."""
    return f"{line.text} {line.location['url']}" if line.text.startswith("Failed to load") else line.text


@contextlib.contextmanager
def notebook_page(browser, url, name, front_end="lab", width=1400, height=1400):
    """Yield the notebook after Run All, and a list that collects console errors and blocked requests to other hosts."""
    server = urlsplit(url)
    context = browser.new_context(
        viewport={"width": width, "height": height}, permissions=["clipboard-read", "clipboard-write"]
    )
    page, problems = context.new_page(), []
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("console", lambda line: line.type == "error" and problems.append(_described(line)))
    elsewhere = re.compile(rf"^https?://(?!{re.escape(server.netloc)}/)")
    context.route(elsewhere, lambda route: (problems.append(route.request.url), route.abort()))
    page.set_default_timeout(60_000)
    expect.set_options(timeout=40_000)
    page.goto(server._replace(path=f"{PATHS[front_end]}/{name}", query=f"{server.query}&reset").geturl())
    if front_end != "voila":
        page.locator(KERNEL_IS_IDLE[front_end]).wait_for(state="attached")
        if front_end == "lab" and page.locator(".jp-FileBrowser").is_visible():
            page.keyboard.press("Control+b")
        page.get_by_role("menuitem", name="Run", exact=True).click()
        page.locator(".lm-Menu [data-command='runmenu:run-all']").click()
    page.locator(".jupyter-widgets").first.wait_for(state="attached")
    expect(page.locator(".jp-InputPrompt", has_text="*")).to_have_count(0)
    try:
        yield page, problems
    finally:
        context.close()
