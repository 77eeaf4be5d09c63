"""The state that the operations on one gallery share."""

import sqlite3
from collections.abc import Callable
from dataclasses import dataclass, replace

from osiriskit._compute.workers import Workers
from osiriskit.decision.policy import ThresholdPolicy
from osiriskit.errors import MismatchError, error_context
from osiriskit.gallery.enrollment.enroller import Enroller
from osiriskit.gallery.search.gallery_matcher import GalleryMatcher
from osiriskit.gallery.search.index import SearchIndex
from osiriskit.gallery.storage.database import Database
from osiriskit.gallery.storage.legacy_formats import migrate_store, open_state, open_store
from osiriskit.gallery.storage.store import Store
from osiriskit.normalization.strip import OSIRIS_ID
from osiriskit.pipeline import Pipeline
from osiriskit.profile import Profile, find_nearest_bundled_profile
from osiriskit.profiles.resolver import resolve_profile
from osiriskit.profiles.upgrade import upgrade_gallery_profile


class GallerySession:
    """An open gallery file, with its profile, its search index and its transactions.

    The settings of `pipeline` may change the matcher and the thresholds, but not the scheme.
    """

    def __init__(self, database: Database, pipeline: Pipeline, workers: Workers) -> None:
        database.validate_format()
        self.database = database
        self._profile_json = database.run_read_transaction(
            lambda connection: open_state(connection).read_profile_json()
        )
        with error_context(database.path):
            self.stored_profile = Profile.from_json(self._profile_json)
            self.profile = _resolve_session_profile(self.stored_profile, pipeline)
            self.profile.scheme.require(self.stored_profile.scheme, "the requested settings")
            self.gallery_matcher = GalleryMatcher(self.profile)
        self.index = SearchIndex(self.gallery_matcher, workers)
        self.enroller = Enroller(self.index)
        self._verified_profile_key: object = None

    def run_read_transaction[Result](self, function: Callable[[Store], Result]) -> Result:
        """Call `function` on one snapshot of the gallery. It may be called more than once."""
        return self.database.run_read_transaction(
            lambda connection: function(self._open_store(connection))
        )

    def run_write_transaction[Result](self, function: Callable[[Store], Result]) -> Result:
        """Call `function` in one transaction, which first migrates a file of an older format."""
        return self.database.run_write_transaction(
            lambda connection: function(migrate_store(self._open_store(connection)))
        )

    def _open_store(self, connection: sqlite3.Connection) -> Store:
        store = open_store(connection, self.profile.scheme, self.database.get_file_signature())
        profile_key = store.state.profile_checksum or store.version
        if profile_key != self._verified_profile_key:
            if store.state.read_profile_json() != self._profile_json:
                raise MismatchError(
                    "the file was replaced by a gallery with a profile other than"
                    f" '{self.stored_profile.name}'; create a new Gallery object"
                )
            self._verified_profile_key = profile_key
        return store


@dataclass(eq=False)
class GalleryContext:
    """A gallery's file, which need not exist yet, and the caller's settings for it."""

    database: Database
    pipeline: Pipeline
    workers: Workers
    cached_session: GallerySession | None = None

    def open_session(self) -> GallerySession:
        """Return the cached session, or open the file.

        Racing threads each open it. There is no lock, since a fork could copy it while it is held.
        """
        if (session := self.cached_session) is None:
            session = self.cached_session = GallerySession(
                self.database, self.pipeline, self.workers
            )
        return session

    def resolve_policy(
        self, threshold: float | None, *, fmr: float | None = None, fpir: float | None = None
    ) -> ThresholdPolicy:
        """Return the policy that the arguments state, or the pipeline's if all are None."""
        return ThresholdPolicy(threshold, fmr, fpir).apply_default(self.pipeline.policy)


def _resolve_session_profile(stored_profile: Profile, pipeline: Pipeline) -> Profile:
    overrides, scheme = pipeline.overrides, stored_profile.scheme
    # OSIRIS's files determine their normalizer, whichever profile was requested for them.
    source_scheme = OSIRIS_ID if overrides.profile and stored_profile.follows_osiris else scheme
    base_profile = overrides.profile or upgrade_gallery_profile(
        stored_profile, find_nearest_bundled_profile(scheme)
    )
    return resolve_profile(replace(overrides, profile=base_profile), source_scheme)
