"""The public facade of a gallery. Its logic is in enrollment/, search/ and maintenance/."""

import builtins
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn, Self, cast

from osiriskit._compute.workers import Workers
from osiriskit.datasets import Dataset
from osiriskit.datasets.samples import LabeledSource
from osiriskit.datasets.subject_names import normalize_subject_name
from osiriskit.encoding.bank import KernelBank
from osiriskit.encoding.points import Points
from osiriskit.encoding.scheme import RowPadding
from osiriskit.errors import DamagedError, InvalidInputError, error_context, reject_unused_options
from osiriskit.gallery.enrollment.operations import enroll_samples
from osiriskit.gallery.enrollment.rules import IDENTITY_CHECKS, EnrollmentRules
from osiriskit.gallery.maintenance import backup, export, merge, reencoding, removal, restore
from osiriskit.gallery.pagination import iterate_pages
from osiriskit.gallery.results import Candidate, Duplicates, Enrolment, Identification, Receipt
from osiriskit.gallery.search import deduplication, identification
from osiriskit.gallery.search.gallery_matcher import GalleryMatcher
from osiriskit.gallery.session import GalleryContext
from osiriskit.gallery.storage.database import Database
from osiriskit.gallery.storage.integrity import Contents, verify_integrity
from osiriskit.gallery.storage.page import Page, Record
from osiriskit.gallery.storage.state import Change
from osiriskit.io import limits
from osiriskit.io.files import FilePath
from osiriskit.normalization.custom import NormalizerFunction
from osiriskit.pipeline import Pipeline
from osiriskit.profile import Profile
from osiriskit.segmentation import Segmenter
from osiriskit.sources.types import Source

_logger = logging.getLogger(__name__)
_MAX_SAMPLE_ID = 2**53


class Gallery:
    """Enrolled irises in one SQLite file, which threads and processes may share.

    The first enrollment creates the file, and stores its profile. A profile that is passed later
    may change the matching rule and the thresholds for this instance, but not the scheme.

    Parameters
    ----------
    path : path
    profile : str, path, Profile or Pipeline, optional
        By default a new gallery takes the profile of its first templates. A `Pipeline` supplies
        every setting, `encoder` included, so only `workers` may be passed with it. It must produce
        iris codes, and compare them by Hamming distance.
    kernels, points, strip_shape, row_padding, segmenter, contours, normalizer
        As for `Pipeline`.
    threshold : float, optional
        The largest distance that matches, in every call that passes no threshold or rate.
    fmr : float, optional
        Alternatively, the false match rate of a claim in `verify`. A search is at least as strict,
        and never exceeds its FPIR.
    workers : Workers, optional
        The default is a thread for each core.

    Examples
    --------
    >>> from osiriskit.synthetic import Conditions, Identity, render_eye
    >>> enrolled, probe = (render_eye(Identity.from_seed(1), Conditions(seed=n)) for n in (1, 2))
    >>> with Gallery("people.db") as gallery:
    ...     gallery.enroll(enrolled.image, "Ann", "left")
    ...     gallery.identify(probe.image).subject
    True
    'Ann'
    """

    def __init__(
        self,
        path: FilePath,
        profile: FilePath | Profile | Pipeline | None = None,
        *,
        kernels: FilePath | KernelBank | None = None,
        points: FilePath | Points | None = None,
        strip_shape: tuple[int, int] | None = None,
        row_padding: RowPadding | None = None,
        threshold: float | None = None,
        fmr: float | None = None,
        segmenter: FilePath | Segmenter | None = None,
        contours: FilePath | None = None,
        normalizer: FilePath | NormalizerFunction | None = None,
        workers: Workers | None = None,
    ) -> None:
        settings: dict[str, Any] = {
            "kernels": kernels,
            "points": points,
            "strip_shape": strip_shape,
            "row_padding": row_padding,
            "threshold": threshold,
            "fmr": fmr,
            "segmenter": segmenter,
            "contours": contours,
            "normalizer": normalizer,
        }
        if isinstance(profile, Pipeline):
            reject_unused_options("when `profile` is a Pipeline; pass it to that", **settings)
        self.path = Path(path)
        self.pipeline = profile if isinstance(profile, Pipeline) else Pipeline(profile, **settings)
        if (scheme := self.pipeline.profile.scheme).layout is None:
            raise InvalidInputError(
                f"a gallery holds iris codes, but encoder '{scheme.encoder}' produces embeddings"
            )
        GalleryMatcher(self.pipeline.profile)  # raises unless the matcher is a Hamming matcher
        self._context = GalleryContext(Database(self.path), self.pipeline, workers or Workers())
        self._owns_workers = workers is None
        if self._context.database.has_file():
            with suppress(DamagedError):  # `restore` still works, and any other call raises
                self._context.open_session()

    def enroll(
        self,
        source: Source | Iterable[Source],
        subject: str,
        eye: str = "",
        *,
        best: int | None = None,
        allow: str | Iterable[str] = (),
        correct_side: bool = False,
        force: bool = False,
        fpir: float | None = None,
        threshold: float | None = None,
    ) -> bool:
        """Store one capture of `subject`. Enrolling a stored sample again changes nothing.

        Parameters
        ----------
        source : source
            With `best`, also a burst, or any iterable of frames.
        subject : str
        eye : {"L", "left", "R", "right", ""}
        best, allow, correct_side, force, fpir, threshold
            As for `enroll_all`.

        Returns
        -------
        bool
            Whether the sample was new.

        Raises
        ------
        RefusedError
            If a sample fails a check, which `reason_code` names. Of a capture with two eyes, the
            other is still stored if that check is `low_quality`.
        """
        result = self.enroll_all(
            [(cast(Source, source), subject, eye)],
            best=best,
            allow=allow,
            correct_side=correct_side,
            force=force,
            fpir=fpir,
            threshold=threshold,
        )
        if result.refused:
            raise max(result.refused, key=lambda error: error.reason_code in IDENTITY_CHECKS)
        return bool(result.enrolled)

    def enroll_all(
        self,
        samples: FilePath | Dataset | Iterable[LabeledSource],
        *,
        best: int | None = None,
        bulk: bool = False,
        allow: str | Iterable[str] = (),
        correct_side: bool = False,
        force: bool = False,
        fpir: float | None = None,
        threshold: float | None = None,
        acknowledge: Callable[[Sequence[Receipt]], None] | None = None,
    ) -> Enrolment:
        """Store `samples`, and continue after any that are refused.

        If a sample fails an identity check, no sample of its subject is stored by this call.

        Parameters
        ----------
        samples : path or iterable of (source, subject, eye)
            A path names a manifest, or a directory in a known layout. An iterable that is not a
            list or a tuple is exhausted before a subject is checked, since any item may be theirs.
        best : int, optional
            Store only this many frames of each subject's eye: the best among `samples`.
            A source may then be a directory, a multi-page TIFF, a video or an iterable of frames.
        bulk : bool
            Compare no sample of a new subject with any other, which is far faster. Run `dedupe`
            afterwards. A sample of an existing subject is still compared with that subject's.
        allow : str or iterable of str
            The checks to override: `low_quality`, `duplicate`, `possible_duplicate`,
            `subject_mismatch`, `unverified_side` or `side_conflict`.
        correct_side : bool
            Change the side of a stored sample that is given again with the other side.
        force : bool
            Override every check.
        fpir, threshold : float, optional
            For the search for duplicates, as in `identify`.
        acknowledge : callable, optional
            Is called with the receipts of each batch, after the batch is committed.

        Returns
        -------
        Enrolment
        """
        rules = EnrollmentRules.from_options(
            self.pipeline.policy, allow, bulk, force, fpir, threshold, correct_side=correct_side
        )
        return enroll_samples(self._context, samples, rules, best, acknowledge)

    def merge(
        self,
        other: FilePath | Gallery,
        *,
        prefix: str = "",
        include_erased: bool = False,
        bulk: bool = False,
        allow: str | Iterable[str] = (),
        force: bool = False,
        fpir: float | None = None,
        threshold: float | None = None,
    ) -> Enrolment:
        """Enroll every sample of the gallery `other` atomically.

        A name that both galleries have is one subject, and needs an eye that matches in both.

        Parameters
        ----------
        other : path or Gallery
        prefix : str
            Is prepended to each subject name of `other`.
        include_erased : bool
            Also enroll the subjects who were erased from this gallery. `force` does not imply it.
        bulk, allow, force, fpir, threshold
            As for `enroll_all`.

        Returns
        -------
        Enrolment

        Raises
        ------
        RefusedError
            If enrollment would refuse any sample. Its attribute `refused` lists the errors.
        """
        rules = EnrollmentRules.from_options(
            self.pipeline.policy, allow, bulk, force, fpir, threshold, is_merge=True
        )
        source = (
            other if isinstance(other, Gallery) else Gallery(other, workers=self._context.workers)
        )
        return merge.merge_galleries(self._context, source._context, rules, prefix, include_erased)

    def identify(
        self,
        probe: Source,
        other_eye: Source | None = None,
        k: int = 5,
        *,
        fast: bool = False,
        fpir: float | None = None,
        threshold: float | None = None,
    ) -> Identification:
        """Search every subject, for one eye or for a person's two.

        Parameters
        ----------
        probe : source
            A single eye is compared with both sides. A frame that shows two eyes counts as both.
        other_eye : source, optional
            The same person's other eye, whose evidence is added. Where sides are known, as of an
            `Eye`, left is compared only with left.
        k : int
            The number of subjects to list.
        fast : bool
            Compare short codes first, and only the best 0.3% of a large gallery in full.
        fpir : float, optional
            The probability that an impostor's search returns a match. The default is 1e-4.
        threshold : float, optional
            Alternatively, the largest distance that matches.

        Returns
        -------
        Identification
        """
        probes = [probe] if other_eye is None else [probe, other_eye]
        (result,) = identification.identify_probes(
            self._context,
            probes,
            identification.create_joint_query,
            k,
            fast,
            self._context.resolve_policy(threshold, fpir=fpir),
        )
        if result.error:
            raise result.error
        return result

    def identify_all(
        self,
        probes: Iterable[Source],
        k: int = 5,
        *,
        together: bool = False,
        fast: bool = False,
        fpir: float | None = None,
        threshold: float | None = None,
    ) -> builtins.list[Identification]:
        """Search for each of `probes`, and continue after any that fail.

        Parameters
        ----------
        probes : iterable of sources
        together : bool
            Treat each consecutive pair of probes as one person's eyes. A probe that shows two eyes
            is searched by itself.
        k, fast, fpir, threshold
            As for `identify`.

        Returns
        -------
        list of Identification
        """
        group_probes = (
            identification.create_paired_queries
            if together
            else identification.create_single_queries
        )
        return identification.identify_probes(
            self._context,
            probes,
            group_probes,
            k,
            fast,
            self._context.resolve_policy(threshold, fpir=fpir),
        )

    def verify(
        self,
        probe: Source,
        subject: str,
        other_eye: Source | None = None,
        *,
        fmr: float | None = None,
        threshold: float | None = None,
    ) -> Candidate:
        """Compare `probe`, and optionally `other_eye`, with the samples of `subject`.

        Parameters
        ----------
        probe : source
        subject : str
        other_eye : source, optional
            As for `identify`.
        fmr : float, optional
            The false match rate, divided among the subject's samples. The default is 1e-5.
        threshold : float, optional
            Alternatively, the largest distance that matches.

        Returns
        -------
        Candidate
            The subject's nearest sample that matches or, if none does, the nearest. For two eyes
            it is a `FusedCandidate`.
        """
        probes = [probe] if other_eye is None else [probe, other_eye]
        return identification.verify_subject(
            self._context, probes, subject, self._context.resolve_policy(threshold, fmr=fmr)
        )

    def dedupe(
        self, *, fpir: float | None = None, threshold: float | None = None, exact: bool = True
    ) -> Duplicates:
        """Find every pair of subjects that match.

        Parameters
        ----------
        fpir, threshold : float, optional
            As for a search of the whole gallery with `identify`.
        exact : bool
            Compare every pair in full. If false, a large gallery goes through the fast search,
            which can miss a pair near the threshold.

        Returns
        -------
        Duplicates
        """
        policy = self._context.resolve_policy(threshold, fpir=fpir)
        return deduplication.find_duplicates(self._context.open_session(), policy, exact)

    @property
    def files(self) -> builtins.list[Path]:
        """The paths of the gallery's file and of its sidecar files."""
        return self._context.database.file_paths

    def list(self, subject: str | None = None) -> builtins.list[Record]:
        """Return every sample, or those of `subject`, in enrollment order.

        Each unpacks as (subject, eye, sample), and also has an `id`, a `date` and a `quality`.
        """
        return builtins.list(self.records(subject))

    def records(self, subject: str | None = None) -> Iterator[Record]:
        """Yield what `list` returns, lazily. A sample that is removed meanwhile is skipped."""
        return (record for page in self.pages(subject) for record in page.iterate_records())

    def pages(self, subject: str | None = None) -> Iterator[Page]:
        """Return the samples of `records` in columnar pages, which is several times faster."""
        session = self._context.open_session()
        if subject is None:
            return iterate_pages(session)
        name = normalize_subject_name(subject)
        rows = session.run_read_transaction(lambda store: store.read_rows_by_subject_name(name))
        return iter([Page.from_rows(rows)])

    def __len__(self) -> int:
        """Return the number of samples."""
        return (
            self._context.open_session().run_read_transaction(len)
            if self._context.database.has_file()
            else 0
        )

    def remove(self, *subjects: str) -> int:
        """Erase `subjects` from the file and its `-wal` file, atomically.

        Returns the number of samples erased.
        """
        names = [normalize_subject_name(subject) for subject in subjects]
        return removal.remove_rows(
            self._context.open_session(), lambda store: removal.find_subject_rows(store, names)
        )

    def remove_samples(self, *ids: int) -> int:
        """Erase the samples with these `ids` as `remove` does, and any subject left with none."""
        sample_ids = [
            limits.validate_integer("each of `ids`", sample_id, _MAX_SAMPLE_ID) for sample_id in ids
        ]
        return removal.remove_rows(
            self._context.open_session(), lambda store: removal.find_sample_rows(store, sample_ids)
        )

    def log(self) -> builtins.list[Change]:
        """Return every change, oldest first, with its `time`, `action` and count of `samples`."""
        return self._context.open_session().run_read_transaction(
            lambda store: builtins.list(store.state.iterate_changes())
        )

    def check(self) -> Contents:
        """Verify every checksum, and that the samples, the index and the counts are consistent.

        Returns
        -------
        Contents
            The numbers of `samples`, `subjects` and `changes`, and the file's `format`.

        Raises
        ------
        DamagedError
            At the first inconsistency.
        """
        contents = self._context.open_session().run_read_transaction(verify_integrity)
        if contents.format == 1:
            _logger.info("Format 1 has no checksums, so only its consistency was verified.")
        return contents

    def backup(self, path: FilePath, *, force: bool = False) -> Contents:
        """Copy a snapshot to `path`, and verify the copy. Concurrent writes are allowed.

        Parameters
        ----------
        path : path
        force : bool
            Also replace a file that is not an earlier backup of this gallery.

        Returns
        -------
        Contents
            Of the backup, which is itself a gallery.
        """
        return backup.create_backup(self._context.open_session().database, Path(path), force)

    def restore(
        self, path: FilePath, *, force: bool = False, include_erased: bool = False
    ) -> Contents:
        """Verify the backup at `path`, and atomically replace the gallery with it.

        Subjects who were erased after the backup stay erased.

        Parameters
        ----------
        path : path
            The backup.
        force : bool
            Also replace a gallery that cannot be opened, or has samples that the backup lacks.
        include_erased : bool
            Also restore the subjects who were erased after the backup.

        Returns
        -------
        Contents
            Of the backup, without the samples that were omitted.
        """
        contents = restore.restore_backup(self._context.database, Path(path), force, include_erased)
        self._context.cached_session = None  # the backup may have a different profile
        return contents

    def export(self, folder: FilePath, *, force: bool = False) -> int:
        """Write every template, with a manifest and the profile, as a dataset.

        Parameters
        ----------
        folder : path
            The output directory. An earlier export in it is updated, and loses the files of
            samples that were removed since.
        force : bool
            Also replace files that no export of this gallery wrote.

        Returns
        -------
        int
            The number of templates.
        """
        session = self._context.open_session()
        with error_context(folder):
            return export.export_templates(session, Path(folder), force)

    def reencode(
        self,
        images: FilePath | Dataset | Iterable[LabeledSource],
        path: FilePath,
        profile: FilePath | Profile | Pipeline | None = None,
        *,
        force: bool = False,
    ) -> reencoding.Reencoding:
        """Create a new gallery of the same samples from `images`. This one is not changed.

        Parameters
        ----------
        images : path or iterable of (source, subject, eye)
            As for `enroll_all`. Images that belong to no sample of the gallery are ignored.
        path : path
            The new gallery.
        profile : str, path, Profile or Pipeline, optional
            The new gallery's. The default is the one that this gallery encodes probes with.
        force : bool
            Also replace a file that is not what an earlier call on this gallery wrote.

        Returns
        -------
        Reencoding
            It lists the samples that have no image, or whose image shows another eye.
        """
        pipeline = profile if isinstance(profile, Pipeline) else Pipeline(profile)
        session, dataset = self._context.open_session(), Dataset.load(images, videos=True)
        return reencoding.reencode_gallery(
            session, dataset, Path(path), pipeline, self._context.workers, force
        )

    def __reduce__(self) -> NoReturn:
        raise InvalidInputError(
            "a Gallery cannot be pickled or copied; open its `path` in each process", self.path
        )

    def close(self) -> None:
        """Release the index and the threads, as a `with` block does. A later call reopens them."""
        if session := self._context.cached_session:
            session.index.clear_cache()
        if self._owns_workers:
            self._context.workers.close()
            # A new pool starts no thread until it is used.
            self._context = GalleryContext(self._context.database, self.pipeline, Workers())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
