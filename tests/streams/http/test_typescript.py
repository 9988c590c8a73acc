"""A TypeScript client that is generated from /openapi.json."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from deploy.programs import path_with_node, typescript_tools


def test_it_compiles_and_sends_a_minimal_response(embedded, tmp_path):
    worker = embedded.start()
    (tmp_path / "openapi.json").write_bytes(worker.request("GET", "/openapi.json").data)
    (tmp_path / "node_modules").symlink_to(typescript_tools() / "node_modules")
    (tmp_path / "package.json").write_text('{"type": "module"}')
    shutil.copy(Path(__file__).with_name("typescript_client.ts"), tmp_path / "client.ts")

    def run(*command):
        variables = os.environ | {"PATH": path_with_node()}
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run("node_modules/.bin/openapi-typescript", "openapi.json", "--output", "ogive.ts")
    run("node_modules/.bin/tsc", "--strict", "--skipLibCheck", "--module", "nodenext", "client.ts")
    program = "import { run } from './client.js'; console.log(JSON.stringify(await run(process.argv[1])))"
    assert json.loads(run("node", "--input-type=module", "--eval", program, worker.url)) == {
        "sequences": [1],
        "refusedField": "subject",
        "responses": 2,
        "versions": [],
    }
