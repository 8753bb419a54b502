"""Sample FS2, FS3 and FS4 files. The formats are the vendor's; the sizes are the simulator's."""

from hashlib import sha256
from random import Random
from typing import NamedTuple

from ibspark.device.chips import Chip
from ibspark.image import fs2, fs3, fs4, toc
from ibspark.image.crc import crc16, pointer_crc, sealed
from ibspark.image.model import Extent
from ibspark.image.sparse import Sparse
from ibspark.image.toc import SECTOR, Crc, Entry, Kind, Section, Table
from ibspark.image.toc_check import BLANK_MAGIC
from ibspark.values import Version

_CHIPS = ("is4", "switchx", "switchib", "switchib2", "quantum", "quantum2")
FLASH_SIZE = dict.fromkeys(_CHIPS, 8 << 20) | {"is4": 4 << 20}
REVISION = dict.fromkeys(_CHIPS, 0) | {"is3": 0xA1, "is4": 0xA0, "quantum3": 0}
LOG2_CHUNK = 19
LOG2_SLOT = 22
_DATE = 0x20240101
_ITOC, _FIRST_SECTION = 0x2000, 0x4000
_FS4_TOOLS, _FS4_BOOT2 = 0x500, 0x1000


class Recipe(NamedTuple):
    chip: Chip
    version: Version
    psid: str
    code: bytes
    random: Random
    signed: bool
    encrypted: bool
    mcc: bool

    @property
    def chip_id(self) -> bytes:
        return _words(REVISION[self.chip.name] << 16 | self.chip.hardware_id)

    def boot_block(self, size: int) -> bytes:
        return sealed(_words(0, size // 4 - 4) + self.random.randbytes(size - 12))


def _words(*words: int) -> bytes:
    return b"".join(word.to_bytes(4) for word in words)


def _with_checksum(word: int) -> int:
    return -sum(word.to_bytes(3)) % 256 << 24 | word


def fs2_image(recipe: Recipe) -> bytes:
    tags = {
        fs2.Tag.VERSION: bytes(fs2.VersionTag(**recipe.version._asdict())),
        fs2.Tag.DEVICE_ID: _words(recipe.chip.device_ids[0]),
        fs2.Tag.PSID: recipe.psid.encode().ljust(16, b"\0")[:16],
        fs2.Tag.VSD: bytes(208),
        fs2.Tag.CHIPS: recipe.chip_id,
        fs2.Tag.TOOL_VERSION: bytes(fs2.VersionTag(major=1)),
        fs2.Tag.CONFIG_AREA: bytes(fs2.ConfigTag(sectors=2, log2_sector_kib=2)),
        fs2.Tag.END: b"",
    }
    info = b"".join(_words(tag << 24 | len(data)) + data for tag, data in tags.items())
    body = bytes(fs2.Header.SIZE) + recipe.boot_block(64)
    data_at = {}
    sections = {fs2.Kind.GUIDS: bytes(6 * 8), fs2.Kind.INFO: info, fs2.Kind.CODE: recipe.code}
    for kind, data in sections.items():
        data_at[kind] = len(body) + fs2.SectionHeader.SIZE
        following = fs2.END_OF_CHAIN if kind == fs2.Kind.CODE else data_at[kind] + len(data) + 4
        link = fs2.SectionHeader(kind=kind, length=len(data) // 4, next=following)
        body += sealed(bytes(link) + data)
    header = fs2.Header(fs2.MAGIC, whole_crc=0xFFFF, failsafe=1, log2_chunk_less_16=LOG2_CHUNK - 16)
    header.layout_word = _with_checksum(header.layout_word)
    header.info_word = _with_checksum(data_at[fs2.Kind.INFO])
    header.size, header.guid_address = len(body), data_at[fs2.Kind.GUIDS]
    header.whole_crc = crc16(bytes(header) + body[header.SIZE :])
    return bytes(header) + body[header.SIZE :]


class _Contents:
    """A table of contents being filled, and the sections that it lists."""

    def __init__(self, address: int, signature: bytes) -> None:
        header = sealed(toc.TableHeader(signature=signature, version=1).raw[:-4])
        self.table = Table(address, toc.TableHeader(header), [])
        self.datas: list[bytes] = []

    def add(self, kind: Kind, address: int, data: bytes, crc: Crc, **flags: int) -> None:
        entry = Entry(kind=kind, dwords=len(data) // 4, dword_address=address // 4, crc_mode=crc)
        section, data = Section(entry.resealed(**flags), crc).holding(data)
        self.table.sections.append(section)
        self.datas.append(data)

    def replace(self, old: Section, data: bytes) -> None:
        index = self.table.sections.index(old)
        self.table.sections[index], self.datas[index] = old.holding(data)

    def extents(self, *hidden: Section) -> list[Extent]:
        pairs = zip(self.table.sections, self.datas, strict=True)
        extents = [Extent(one.span.address, data) for one, data in pairs if one not in hidden]
        return [Extent(self.table.address, self.table.encode(*hidden)), *extents]


def _code(recipe: Recipe, head: list[Extent], **flags: int) -> _Contents:
    """The ITOC and its sections, signed or given their SHA-256."""
    sections = {Kind.IMAGE_INFO: bytes(toc.ImageInfo.SIZE)}
    if recipe.mcc or recipe.signed:
        sections |= {Kind.SIGNATURE: bytes(toc.Signature.SIZE), Kind.PUBLIC_KEYS: bytes(0x900)}
    sections[Kind.MAIN_CODE] = recipe.code
    size = _FIRST_SECTION + sum(map(len, sections.values()))
    sections[Kind.IMAGE_INFO] = _image_info(recipe, size)
    itoc, address = _Contents(_ITOC, toc.ITOC_SIGNATURE), _FIRST_SECTION
    for kind, data in sections.items():
        itoc.add(kind, address, data, Crc.IN_ENTRY, **flags)
        address += len(data)
    for section in itoc.table.of_kind(Kind.SIGNATURE):
        payload = Sparse([*head, *itoc.extents(section)], size).patched(Extent(0, BLANK_MAGIC))
        digest = bytes(toc.Signature(digest=sha256(bytes(payload)).digest()))
        itoc.replace(section, recipe.random.randbytes(len(digest)) if recipe.signed else digest)
    return itoc


def _image_info(recipe: Recipe, size: int) -> bytes:
    info = toc.ImageInfo(format_minor=2, date=_DATE, psid=recipe.psid, **recipe.version._asdict())
    info.secure = info.signed = recipe.signed
    info.mcc, info.encrypted = recipe.mcc, 2 * recipe.encrypted
    info.device_id, info.chip_ids = recipe.chip.device_ids[0], recipe.chip_id
    info.log2_slot, info.run_from_any, info.burn_size = LOG2_SLOT, 1, size
    return bytes(info)


def _identity(recipe: Recipe) -> tuple[bytes, bytes]:
    """DEV_INFO and MFG_INFO, with no GUIDs yet."""
    uids = bytes(toc.Uid.FIRST) + 2 * bytes(toc.Uid(count=8, step=1))
    return (
        bytes(toc.DevInfo(uids, signature=toc.DEV_INFO_SIGNATURE, format=2)),
        bytes(toc.MfgInfo(uids, psid=recipe.psid, format=1, guid_override=1)),
    )


def fs3_image(recipe: Recipe) -> bytes:
    header = fs3.Header(fs3.MAGIC, format=fs3.FORMAT, log2_slot=LOG2_SLOT, layout_version=0x0101)
    # The ITOC belongs in the first sector after the boot code.
    head = [Extent(0, bytes(header) + recipe.boot_block(_ITOC - SECTOR))]
    itoc = _code(recipe._replace(encrypted=False), head, relative=1)
    end = FLASH_SIZE[recipe.chip.name]
    dev_info, mfg_info = _identity(recipe)
    itoc.add(Kind.NV_DATA, end - 0x20000, b"\xff" * SECTOR, Crc.NONE, device_data=1)
    itoc.add(Kind.DEV_INFO, end - 0x9000, dev_info, Crc.IN_ENTRY, device_data=1)
    itoc.add(Kind.MFG_INFO, end - 0x8000, mfg_info, Crc.IN_ENTRY, device_data=1)
    return bytes(Sparse([*head, *itoc.extents()], itoc.table.sections[-1].span.end))


def fs4_image(recipe: Recipe) -> bytes:
    addresses: dict[int, int] = {
        fs4.Pointer.BOOT_RECORD: 0x100,
        fs4.Pointer.BOOT2: _FS4_BOOT2,
        fs4.Pointer.ITOC: _ITOC,
        fs4.Pointer.TOOLS: _FS4_TOOLS,
        fs4.Pointer.IMAGE_INFO: _FIRST_SECTION,
    }
    pointers = b"".join(
        _words(address, pointer_crc(address))
        for address in (addresses.get(n, 0) for n in range(16))
    )
    head = [
        Extent(0, bytes(fs4.Header(fs4.MAGIC, format=fs4.FORMAT, pointers=pointers))),
        Extent(_FS4_TOOLS, sealed(fs4.ToolsArea(log2_slot=LOG2_SLOT, version=0x0100).raw[:-4])),
        Extent(_FS4_BOOT2, recipe.boot_block(64)),
    ]
    code = _code(recipe, head).extents()
    if recipe.encrypted:
        code = [
            Extent(
                address, data if address == _FIRST_SECTION else recipe.random.randbytes(len(data))
            )
            for address, data in code
        ]
    end = FLASH_SIZE[recipe.chip.name]
    dev_info, mfg_info = _identity(recipe)
    dtoc = _Contents(end - SECTOR, toc.DTOC_SIGNATURE)
    dtoc.add(Kind.NV_DATA, end - 0x40000, b"\xff" * SECTOR, Crc.NONE)
    dtoc.add(Kind.DEV_INFO, end - 0x30000, dev_info, Crc.IN_SECTION)
    dtoc.add(Kind.DEV_INFO, end - 0x20000, bytes(16) + dev_info[16:], Crc.IN_SECTION)
    dtoc.add(Kind.MFG_INFO, end - 0x8000, mfg_info, Crc.IN_ENTRY)
    return bytes(Sparse([*head, *code, *dtoc.extents()], end))
