"""Where the package lies, which tells its own code from the user's."""

import os
from pathlib import Path
from types import CodeType

PACKAGE = Path(__file__).parent
_PREFIX = f"{PACKAGE}{os.sep}"


def is_in_package(code: CodeType) -> bool:
    return code.co_filename.startswith(_PREFIX)
