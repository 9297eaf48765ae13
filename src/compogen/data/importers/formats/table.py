"""Reads images that `labels.csv`, or a table like it, lists."""

from dataclasses import replace

from compogen.data.importers.formats import hub, yolo
from compogen.data.importers.label_table import find_table, listing_of, say_unlisted
from compogen.data.importers.listing import Listing
from compogen.data.importers.request import ImportRequest
from compogen.data.io.pictures import say_unread_annotations
from compogen.data.io.tables import has_columns, read_table

KIND = "images"


def claims(request: ImportRequest) -> bool:
    table = find_table(request.path)
    if table is not None and table != request.path and table.suffix.lower() == ".txt":
        return has_columns(table, ["filename"]) or not yolo.claims(request)  # it may be YOLO's list of classes
    return table is not None


def read(request: ImportRequest) -> Listing:
    path, columns = request.path, request.columns
    expected = ["filename", *(columns.objects or ["object1"]), columns.background or "background"]
    table = read_table(find_table(path) or path, expected)
    if request.as_it_lies and not table.has("object1") and (named := list(filter(table.has, hub.LABELS))):
        columns = replace(columns, objects=named[:1])  # an audit has no --objects
    listing = listing_of(table, columns)
    masks = table.files("mask") if listing.annotate else []
    say_unlisted(table, listing.images, masks)
    if listing.annotate is None:
        say_unread_annotations(path, listing.images)
    return listing
