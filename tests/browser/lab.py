"""Real JupyterLab in Chromium, on loopback."""

import contextlib
import os
import queue
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).parents[2]
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
SETTINGS = {
    "notebook-extension/tracker": '{"windowingMode": "none"}',
    "apputils-extension/notification": '{"fetchNews": "false", "checkForUpdates": false}',
}


@contextlib.contextmanager
def lab_server(folder, theme="JupyterLab Light"):
    """Start the server as `make lab` does, on the notebooks in `folder`, and give the URL that it prints."""
    for name, text in {**SETTINGS, "apputils-extension/themes": f'{{"theme": "{theme}"}}'}.items():
        path = folder / ".settings" / "@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    environment = {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "JUPYTERLAB_SETTINGS_DIR": str(folder / ".settings"),
        "JUPYTERLAB_WORKSPACES_DIR": str(folder / ".workspaces"),
        "DISPLAY": "",
        "WAYLAND_DISPLAY": "",
    }
    options = [f"--notebook-dir={folder}", "--ip=127.0.0.1", "--LabApp.extension_manager=readonly"]
    command = [sys.executable, str(ROOT / "scripts" / "start_lab.py"), *options]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as server:
        log = queue.Queue()
        reader = threading.Thread(target=lambda: [log.put(line) for line in server.stderr], daemon=True)
        reader.start()
        try:
            while not (found := re.search(r"http://127\.0\.0\.1:\d+/\S*token=\w+", log.get(timeout=60))):
                pass
            yield found[0]
        finally:
            server.terminate()
            reader.join(30)  # the pipe ends with the server, and must be read to there before it is closed
            server.kill()


@contextlib.contextmanager
def notebook_page(url, width=1400, height=1100):
    """The notebook at `url` after Run All, and the list of the page's uncaught errors."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)
        page = browser.new_page(viewport={"width": width, "height": height})
        errors = []
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.set_default_timeout(60_000)
        expect.set_options(timeout=40_000)
        page.goto(url)
        expect(page.locator(".jp-StatusBar-Left")).to_contain_text("Idle")
        page.keyboard.press("Control+b")  # hides the file browser
        page.get_by_role("menuitem", name="Run", exact=True).click()
        page.locator(".lm-Menu [data-command='runmenu:run-all']").click()
        page.locator(".kv-explorer").first.wait_for()
        expect(page.locator(".jp-InputPrompt", has_text="*")).to_have_count(0)
        yield page, errors
        browser.close()
