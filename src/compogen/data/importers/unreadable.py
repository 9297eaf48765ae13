"""Finds all the files of a listing that cannot be read, so that one attempt names them all."""

from collections.abc import Callable, Iterator
from itertools import islice

from compogen.data.importers.listing import Listing
from compogen.support.errors import CompogenError, counted
from compogen.support.progress import progress, say

MOST_LISTED = 100  # in a refusal. More mean a mistake in the whole set, which should not cost a wait.
ReadRow = Callable[[int], object]


class UnreadableError(CompogenError):
    """One row has failed, and `refusal` can find the others."""


def refusal(listing: Listing, read: ReadRow) -> CompogenError:
    causes = [cause for _, cause in islice(_failures(listing, read), MOST_LISTED)]
    count = f"{'At least ' * (len(causes) == MOST_LISTED)}{len(causes):,} of {counted(len(listing.images), 'image')}"
    remedy = "Mend or remove them, or add --skip-unreadable to leave them out."
    return CompogenError("\n  ".join([f"{count} cannot be read. {remedy}", *causes]))


def without_unreadable(listing: Listing, read: ReadRow) -> Listing:
    failures = dict(_failures(listing, read))
    if len(failures) == len(listing.images):
        raise CompogenError(f"None of the images can be read. {failures[0]}")
    if failures:
        say("\n  ".join([f"Left out {counted(len(failures), 'image')} that cannot be read:", *failures.values()]))
    return listing.only([row for row in range(len(listing.images)) if row not in failures])


def _failures(listing: Listing, read: ReadRow) -> Iterator[tuple[int, str]]:
    with progress("Checking images", len(listing.images)) as advance:
        for row in range(len(listing.images)):
            try:
                read(row)
            except CompogenError as error:
                yield row, f"{listing.where(row)}: {error}"
            advance(1)
