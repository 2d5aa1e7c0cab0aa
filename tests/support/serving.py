"""Run `kernelviz lab` on loopback."""

import contextlib
import queue
import re
import socket
import subprocess
import threading
import time


def _wait_for(port):
    """The server prints its URL a moment before it listens."""
    for _ in range(600):
        with contextlib.suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    raise TimeoutError("JupyterLab did not start to listen.")


@contextlib.contextmanager
def served(command, variables, folder):
    """The URL that `command` prints. It runs in `folder`, which also gets JupyterLab's settings."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    options = ["--", "--ip=127.0.0.1", f"--port={port}", "--LabApp.extension_manager=readonly"]
    variables = {**variables, "DISPLAY": "", "WAYLAND_DISPLAY": ""}
    variables |= {f"JUPYTERLAB_{what.upper()}_DIR": str(folder / f".{what}") for what in ("settings", "workspaces")}
    variables["IPYTHONDIR"] = str(folder / ".ipython")
    with subprocess.Popen([*command, *options], cwd=folder, env=variables, stderr=subprocess.PIPE, text=True) as server:
        log = queue.Queue()
        reader = threading.Thread(target=lambda: [log.put(line) for line in server.stderr], daemon=True)
        reader.start()
        try:
            while not (found := re.search(r"http://127\.0\.0\.1:(\d+)/\S*token=\w+", log.get(timeout=90))):
                pass
            _wait_for(int(found[1]))
            yield found[0]
        finally:
            server.terminate()
            reader.join(30)  # the pipe ends with the server, and must be read to there before it is closed
            server.kill()
