"""Unpacks an archive with tarfile, and packs the result again in the pax format."""

import sys
import tarfile

source, directory, result = sys.argv[1:]
with tarfile.open(source) as archive:
    archive.extractall(directory, filter="fully_trusted")
with tarfile.open(result, "w:gz", format=tarfile.PAX_FORMAT) as archive:
    archive.add(directory, ".")
