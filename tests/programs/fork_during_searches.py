"""Fork while a thread searches GALLERY. Each child enrolls, searches and removes a subject."""

import multiprocessing
import sys
import threading

import numpy as np

from osiriskit import Gallery, Workers
from tests.helpers import make_random_template

CHILD_TIMEOUT_SECONDS = 30

gallery = Gallery(sys.argv[1], workers=Workers(int(sys.argv[2])))
rng, stop_event = np.random.default_rng(0), threading.Event()
parent_template = make_random_template(rng)
gallery.enroll(parent_template, "parent")
gallery.identify(parent_template)


def search_until_stopped():
    while not stop_event.is_set():
        gallery.identify(parent_template)


def use_gallery(template):
    gallery.enroll(template, "child")
    assert gallery.identify(template).subject == "child"
    gallery.remove("child")


(thread := threading.Thread(target=search_until_stopped)).start()
for _ in range(5):
    child = multiprocessing.get_context("fork").Process(
        target=use_gallery, args=[make_random_template(rng)]
    )
    child.start()
    child.join(CHILD_TIMEOUT_SECONDS)
    print(exit_code := child.exitcode)
    child.kill()
    if exit_code != 0:
        break
stop_event.set()
thread.join()
