"""`python -m benchmarks.workers MODULE.FUNCTION DIRECTORY CHECKOUT`

Calls the function with DIRECTORY/arguments.json and CHECKOUT's jaxformer, and writes
DIRECTORY/result.json.
"""

import json
import os
import sys
import traceback
from importlib import import_module
from pathlib import Path

name, directory, checkout = sys.argv[1:]
sys.path.insert(0, checkout)  # `benchmarks` is already imported, so it stays this checkout's.
module_name, function_name = name.split(".")
exit_code = 0
try:
    function = getattr(import_module(f"benchmarks.workers.{module_name}"), function_name)
    result = function(**json.loads(Path(directory, "arguments.json").read_text()))
    Path(directory, "result.json").write_text(json.dumps(result))
except Exception:
    traceback.print_exc()
    exit_code = 1
# A normal exit would wait for the libraries' threads and compiler pools, holding device memory.
os._exit(exit_code)
