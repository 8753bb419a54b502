"""ibspark's own self-describing container for InfiniScale III firmware: docs/formats-img.md."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ibspark.errors import Code, IbsparkError
from ibspark.files import read_text
from ibspark.image.eeprom import EepromCopy, Segment
from ibspark.image.eeprom_map import COPIES, ImageMap, MapError, read_map
from ibspark.image.model import Image
from ibspark.image.reading import damaged, naming
from ibspark.layout import Int, Raw, Record
from ibspark.values import Version

__all__ = ["MAGIC", "EepromCopy", "EepromImage", "Segment", "pack", "parse"]

MAGIC = b"IBSPARK-IS3\r\n\x1a\n\0"
FORMAT_VERSION = 1
HARDWARE_ID = 0xB924
MAX_MAP_SIZE = 1 << 20
_DIGEST_SIZE = 32


class Header(Record):
    SIZE = 24
    magic = Raw(0, 16)
    version = Int(16)
    map_size = Int(20)


def _sha256(data: bytes) -> bytes:
    import hashlib

    return hashlib.sha256(data).digest()


class EepromImage(Image):
    format = "img"
    unchecked = ()

    def __init__(
        self,
        fw_version: Version,
        psid: str,
        copies: Mapping[str, EepromCopy],
        source: str,
        file: bytes | None = None,
    ) -> None:
        self.fw_version = fw_version
        self.psid = psid
        self.copies = {name: copies[name] for name in COPIES}
        self.source = source
        self.checked = ["SHA-256 of the container"]
        for name, copy in self.copies.items():
            if not copy.checksums_hold():
                raise damaged(f"{source}: The {name} copy fails the checksums of its map.")
            self.checked.append(f"checksums of the {name} copy")
        self._file = file or self._encode()
        self.size = len(self._file)
        self.sha256 = _sha256(self._file).hex()

    @property
    def hardware_ids(self) -> Sequence[int]:
        return (HARDWARE_ID,)

    def supports(self, hardware_id: int, revision: int) -> bool:
        return hardware_id == HARDWARE_ID

    def to_file(self) -> bytes:
        return self._file

    def with_copies(
        self, secondary: EepromCopy, primary: EepromCopy, fw_version: Version
    ) -> "EepromImage":
        """An image of what a switch holds. The checksums of both copies must hold."""
        copies = {"secondary": secondary, "primary": primary}
        return EepromImage(fw_version, self.psid, copies, self.source)

    def _encode(self) -> bytes:
        import json

        maps = {name: copy.map for name, copy in self.copies.items()}
        document = json.dumps(ImageMap(self.fw_version, self.psid, maps).document()).encode()
        header = Header(magic=MAGIC, version=FORMAT_VERSION, map_size=len(document))
        datas = (segment.data for copy in self.copies.values() for segment in copy.segments)
        body = b"".join([bytes(header), document, *datas])
        return body + _sha256(body)


def parse(data: bytes, source: str) -> EepromImage:
    import io
    import json

    header = Header(data)
    with naming(source):
        if header.version > FORMAT_VERSION:
            raise IbsparkError(
                Code.IMAGE_UNKNOWN,
                f"The file is an .img of version {header.version}; "
                f"this ibspark reads version {FORMAT_VERSION}.",
                "Upgrade ibspark.",
            )
        if _sha256(data[:-_DIGEST_SIZE]) != data[-_DIGEST_SIZE:]:
            raise damaged("The file is truncated or corrupt: it fails its SHA-256.")
        body = io.BytesIO(data[Header.SIZE : -_DIGEST_SIZE])
        try:
            image_map = read_map(json.loads(body.read(min(header.map_size, MAX_MAP_SIZE))))
            copies = {
                name: EepromCopy.of(copy, [body.read(place.size) for place in copy.segments])
                for name, copy in image_map.copies.items()
            }
        except (ValueError, RecursionError) as error:
            raise damaged(f"Its map is wrong: {error}.") from None
        if body.read(1):
            raise damaged("The file holds more data than its map lists.")
    return EepromImage(image_map.fw_version, image_map.psid, copies, source, data)


def pack(dump: Mapping[int, bytes], map_path: Path) -> EepromImage:
    """An image from the contents of each I2C slave, and a TOML map of them."""
    import tomllib

    text = read_text(map_path)
    try:
        if len(text) > MAX_MAP_SIZE:
            raise MapError(f"a map may have at most {MAX_MAP_SIZE >> 20} MiB")
        image_map = read_map(tomllib.loads(text))
        copies = {name: _cut_out(dump, image_map, name) for name in COPIES}
    except (ValueError, RecursionError) as error:
        raise IbsparkError(Code.BAD_FILE, f"{map_path}: {error}.") from None
    return EepromImage(image_map.fw_version, image_map.psid, copies, str(map_path))


def _cut_out(dump: Mapping[int, bytes], image_map: ImageMap, name: str) -> EepromCopy:
    places = image_map.copies[name].segments
    for index, place in enumerate(places):
        if len(dump.get(place.slave, b"")) < place.end:
            raise MapError(f"{name}.segments[{index}] is not in the dump")
    datas = [dump[place.slave][place.offset : place.end] for place in places]
    copy = EepromCopy.of(image_map.copies[name], datas)
    if not copy.checksums_hold():
        raise MapError(f"{name}.checksums do not hold on the dump")
    return copy
