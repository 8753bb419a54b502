"""How large and how deep firmware files may be. All are well above what vendors ship."""

from typing import NamedTuple

from ibspark.errors import Code, IbsparkError


class Limit(NamedTuple):
    most: int
    what: str

    def check(self, amount: int, source: str) -> None:
        if amount > self.most:
            most = f"{self.most >> 20:,} MiB" if self.most >= 1 << 20 else f"{self.most:,}"
            raise IbsparkError(
                Code.IMAGE_LIMIT, f"{source} is past the limit of {most} {self.what}."
            )


IMAGE_SIZE = Limit(64 << 20, "for one image")
ARCHIVE_SIZE = Limit(1 << 30, "for one archive")
INDEX_SIZE = Limit(4 << 20, "for an archive's index")
EXPANDED_SIZE = Limit(8 << 30, "of firmware in all, once expanded")
XZ_MEMORY = Limit(80 << 20, "of memory for xz")
FILES = Limit(20_000, "files in all")
IMAGES = Limit(5_000, "images in all")
ZIP_DEPTH = Limit(3, "zips inside one another")
FOLDER_DEPTH = Limit(32, "folders inside one another")
