"""As an unprivileged user, answer each line of stdin ("identify" or "remove") on GALLERY."""

import os
import sys
from functools import cache

from osiriskit import Gallery, Template
from tests.helpers import STORED

UNPRIVILEGED_UID = 65534

gallery_path = sys.argv[1]
probe = Template.load(STORED / "1-standard.iris")
with Gallery(f"{gallery_path}.warm") as warm_up_gallery:
    # Resolve the lazy imports and compile while the installation is still accessible.
    warm_up_gallery.enroll(probe, "warm")
    warm_up_gallery.identify(probe)
    warm_up_gallery.remove("warm")
if os.getuid() == 0:
    os.setuid(UNPRIVILEGED_UID)
get_open_gallery = cache(Gallery)
print("ready", flush=True)
for line in sys.stdin:
    if line == "identify\n":
        print(get_open_gallery(gallery_path).identify(probe).subject, flush=True)
    else:
        print(Gallery(gallery_path).remove("a"), flush=True)
