import atexit
import os
import shutil
import tempfile

# `pacer status` and `pacer reload` reach all of a user's tunnels, and must find only ours.
os.environ["PACER_RUNTIME_DIR"] = tempfile.mkdtemp(prefix="pacer-test-")
atexit.register(shutil.rmtree, os.environ["PACER_RUNTIME_DIR"], ignore_errors=True)
