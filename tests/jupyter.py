"""Drives a real Jupyter server in Chromium. The browser tests and the screenshots share it."""

import contextlib
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
import urllib.request

import nbformat
from jupyter_client.manager import KernelManager

SETUP = (
    "%load_ext inplace_magic\nimport torch\nfrom torch import nn\nimport torch.nn.functional as F"
)
TIMEOUT_MS = 90_000
PANEL = "jupyterapp.shell.currentWidget"
KERNEL_STATUS = f"{PANEL}?.sessionContext?.session?.kernel?.status"


def find_chromium():
    names = ("chromium", "chromium-browser", "google-chrome")
    return os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, names)), None)


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium())
        try:
            yield browser
        finally:
            browser.close()


@contextlib.contextmanager
def bare_kernel(ready_seconds):
    """The manager and the client of a kernel of this Python, with no server."""
    manager = KernelManager()
    manager.kernel_spec.argv[:] = [sys.executable, "-m", "ipykernel", "-f", "{connection_file}"]
    manager.start_kernel()
    client = manager.client()
    client.start_channels()
    try:
        client.wait_for_ready(ready_seconds)
        yield manager, client
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


class Server:
    def __init__(self, folder):
        self.folder = folder
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        self.url, self.token = f"http://127.0.0.1:{port}", secrets.token_hex()
        home = folder / ".jupyter"
        self._settings = home / "settings"
        self.configure("apputils-extension/notification", fetchNews="false", checkForUpdates=False)
        self.configure("notebook-extension/tracker", windowingMode="none")
        environment = {
            **os.environ,
            "PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"],
            "JUPYTER_CONFIG_DIR": str(home / "config"),
            "JUPYTER_DATA_DIR": str(home / "data"),
            "IPYTHONDIR": str(home / "ipython"),
            "JUPYTERLAB_SETTINGS_DIR": str(self._settings),
            "JUPYTERLAB_WORKSPACES_DIR": str(home / "workspaces"),
        }
        options = [
            "--no-browser",
            "--allow-root",
            "--ip=127.0.0.1",
            f"--port={port}",
            f"--IdentityProvider.token={self.token}",
            "--LabApp.expose_app_in_browser=True",
            "--JupyterNotebookApp.expose_app_in_browser=True",
            "--LabApp.extension_manager=readonly",
        ]
        with open(folder / "server.log", "w") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "jupyterlab", *options],
                cwd=folder,
                env=environment,
                stdout=log,
                stderr=log,
            )
        for _ in range(300):
            with contextlib.suppress(OSError):
                self.api("status")
                return
            time.sleep(0.2)
        self.close()
        raise RuntimeError((folder / "server.log").read_text())

    def configure(self, plugin, **settings):
        path = self._settings / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))

    def api(self, path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{self.url}/api/{path}?token={self.token}") as reply:
            return json.load(reply)

    def write(self, name, cells):
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(c) for c in cells])
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
        nbformat.write(notebook, self.folder / name)

    def close(self):
        self._process.terminate()
        self._process.wait(30)


class Notebook:
    """An open notebook. `app` is "lab/tree" for JupyterLab, or "notebooks" for Notebook 7."""

    def __init__(self, browser, server, name, app="lab/tree", size=(1200, 1400), scale=1):
        viewport = {"width": size[0], "height": size[1]}
        self.page = page = browser.new_page(viewport=viewport, device_scale_factor=scale)
        self.errors = []
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.set_default_timeout(TIMEOUT_MS)
        page.goto(f"{server.url}/{app}/{name}?token={server.token}&reset")
        page.wait_for_selector(".jp-Notebook .jp-Cell")
        page.evaluate("async () => { await jupyterapp.restored; }")
        self._wait_for_idle_kernel()
        if app == "lab/tree":
            page.evaluate("jupyterapp.shell.collapseLeft()")

    def command(self, name, **args):
        script = "async ([name, args]) => { await jupyterapp.commands.execute(name, args); }"
        self.page.evaluate(script, [name, args])

    def cell(self, index):
        return self.page.locator(".jp-Notebook .jp-Cell").nth(index)

    def run(self, *indexes):
        self._wait_for_idle_kernel()
        for index in indexes:
            self.page.evaluate(f"{PANEL}.content.activeCellIndex = {index}")
            self.command("notebook:run-cell")

    def stop_kernel(self):
        """Asks through the page: a kernel that dies behind its back brings up a dialog."""
        self.page.evaluate(f"async () => {{ await {PANEL}.sessionContext.shutdown(); }}")

    def restart_kernel(self):
        self.page.evaluate(f"async () => {{ await {PANEL}.sessionContext.restartKernel(); }}")
        self._wait_for_idle_kernel()

    def start(self, index):
        """Runs a cell, and returns as soon as the kernel is at work on it."""
        self.page.evaluate(f"{PANEL}.content.activeCellIndex = {index}")
        self.page.evaluate("() => { jupyterapp.commands.execute('notebook:run-cell'); }")
        self.page.wait_for_function(f"{KERNEL_STATUS} === 'busy'")

    def _wait_for_idle_kernel(self):
        self.page.wait_for_function(f"{KERNEL_STATUS} === 'idle'")

    def viewer(self, index):
        viewer = self.cell(index).locator(".viewer")
        viewer.wait_for()
        return viewer

    def theme(self, name):
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        self.page.wait_for_selector(
            f"body[data-jp-theme-name='JupyterLab {name}']", state="attached"
        )
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")
