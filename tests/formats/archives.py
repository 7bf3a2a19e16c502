import tarfile
from pathlib import Path


def unpack_version_1(folder):
    """The state `default` and its `export`, the state `thine` and its `backup`, and more."""
    with tarfile.open(Path(__file__).parent / "version-1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
