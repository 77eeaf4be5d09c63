"""Print the results of a compiled function for the JSON values given, and its cache hit count.

`cached_package` is imported from the working directory. MODE is `normal`, `read-only` or `race`.
"""

import errno
import json
import sys
import tempfile
import time
from pathlib import Path

from numba.core.caching import IndexDataCacheFile

mode, *values = sys.argv[1:]
save_index = IndexDataCacheFile._save_index


def raise_read_only(*_, **__):
    raise OSError(errno.EROFS, "Read-only file system")


def save_index_after_delay(self, overloads):
    """Let both processes read the index before either writes it, unless a lock prevents that."""
    Path(f"ready{values[0]}").touch()
    for _ in range(100):
        time.sleep(0.03 * (len(list(Path().glob("ready*"))) < 2))
    save_index(self, overloads)


if mode == "read-only":  # permission bits do not restrict root
    tempfile.TemporaryFile = IndexDataCacheFile._open_for_write = raise_read_only
if mode == "race":
    IndexDataCacheFile._save_index = save_index_after_delay

sys.path.insert(0, str(Path.cwd()))
from cached_package.caller import transform_value  # noqa: E402

results = [transform_value(json.loads(value)) for value in values]
print(json.dumps({"results": results, "hit_count": len(transform_value.stats.cache_hits)}))
