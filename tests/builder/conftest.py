import importlib.util

if not importlib.util.find_spec("tensorflow"):
    collect_ignore_glob = ["*.py"]
