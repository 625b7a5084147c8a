"""Detects which modules a piece of code imports."""

import subprocess
import sys


def get_imported_modules(code, stdin=b""):
    """Run `code` in a new interpreter that reads `stdin`, and return the names of the loaded modules."""
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-P", "-c", script], input=stdin).decode().split())
