"""Print a gallery's subjects as an unprivileged user: GALLERY [SUBJECT_TO_REMOVE]."""

import os
import sys
import tempfile
from pathlib import Path

from osiriskit import Gallery

UNPRIVILEGED_UID = 65534

gallery_path, *subjects = sys.argv[1:]
with tempfile.TemporaryDirectory() as directory, Gallery(Path(directory, "warm.db")) as gallery:
    # Resolve the lazy imports while the installation is still readable.
    gallery.enroll(Path(__file__).parents[1] / "stored/2-standard.iris", "warm", force=True)
    gallery.list()
    gallery.remove("warm")
if os.getuid() == 0:
    os.setuid(UNPRIVILEGED_UID)
with Gallery(gallery_path) as gallery:
    if subjects:
        gallery.remove(*subjects)
    print(*(record.subject for record in gallery.list()))
