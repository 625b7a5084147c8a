"""Requests that schemathesis generates from the OpenAPI document get conforming responses and no server error."""

import re
import subprocess
import sys
from pathlib import Path

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
# These would change the collection that other tests read.
MUTATING_OPERATIONS = ["drop_collection", "remove_image", "upload_images", "cancel_job", "find_duplicates"]


def test_generated_requests_get_conforming_responses(server, served_collection, image_ids, tmp_path):
    settings = f'[parameters]\n"path.name" = "{served_collection.name}"\n"path.image_id" = {image_ids["0001.jpg"]}\n'
    (tmp_path / "schemathesis.toml").write_text(settings)
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
    command += [
        "--phases=fuzzing",
        "--max-examples=12",
        "--seed=1",
        f"--checks={CHECKS}",
        "--suppress-health-check=all",
    ]
    command += [f"--exclude-operation-id={name}" for name in MUTATING_OPERATIONS]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stdout + process.stderr


def test_all_references_point_to_components(http):
    """Form schemas are copied from pydantic models without their `$defs`, so a `$ref` to `$defs` would not resolve."""
    assert set(re.findall(r'"\$ref":"#/([^/]+)', http.get("/openapi.json").text)) == {"components"}
