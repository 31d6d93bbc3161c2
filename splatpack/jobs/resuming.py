"""What makes a later run the same job, so that it may take up the saved steps of an earlier one."""

from __future__ import annotations

import hashlib
import json
import os
from typing import Any

from splatpack import __version__
from splatpack.engine.workspace import ResumeKey
from splatpack.formats.registry import Format
from splatpack.jobs.scenes import Input
from splatpack.runtime.locations import is_url
from splatpack.runtime.outputs import Output
from splatpack.runtime.report import json_value
from splatpack.runtime.scratch import short_name


def resume_key(scene: Input, output: Output, format: Format, settings: Any) -> ResumeKey | None:
    """None where a later run could not tell that it has the same input and output."""
    fingerprint = scene.fingerprint()
    if fingerprint is None or output.path is None:
        return None
    path = output.path if is_url(output.path) else os.path.abspath(output.path)
    name = f"{short_name(os.path.basename(path))}.{_digest(path)[:8]}.resume"
    return ResumeKey(name, _digest([__version__, fingerprint, format.name, settings]))


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(json_value(value), sort_keys=True).encode()).hexdigest()
