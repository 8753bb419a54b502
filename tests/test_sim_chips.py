"""The chip models, driven by MADs that are packed here, apart from the product's layouts."""

import json
from struct import pack, unpack

import pytest

from ibspark.device.chips import CHIPS
from ibspark.errors import Code, IbsparkError
from ibspark.sim.chips import OPTIONS, ChipSpec, load_chip, new_chip
from ibspark.values import Guids, Version

GUIDS = Guids(0x0002C90300112200, 0x0002C90300112203)
WRITABLE = [name for name, chip in CHIPS.items() if chip.image_format]
GET, SET = 1, 2
COMMAND, ADDRESS, DATA = 0xF0400, 0xF0404, 0xF0410
SPARE = 0x1F0000  # flash that no sample uses
MFPA, MFBA, MFBE, MGIR, MSGI = 0x9010, 0x9011, 0x9012, 0x9020, 0x9021


def swapped(data):
    return b"".join(data[at : at + 4][::-1] for at in range(0, len(data), 4))


class Bench:
    """One chip on a board of its own."""

    def __init__(self, name, **options):
        self.time, self.restarts = 1000.0, []
        self.chip = new_chip(self, ChipSpec(name, GUIDS, options=options))

    def now(self):
        return self.time

    def restart(self, *, cold):
        self.restarts.append(cold)
        self.chip.boot(cold=cold)

    def reload(self):
        """Carry the chip through JSON, as a simulator folder does."""
        state = self.chip.save()
        blobs = {key: state.pop(key) for key in list(state) if isinstance(state[key], bytes)}
        self.chip = load_chip(self, json.loads(json.dumps(state)) | blobs)

    def mad(self, mad_class, method, attribute, modifier=0, data=b"", at=32):
        """The status and the payload; None for both if the chip is silent."""
        head = pack(">4B4xQH2xI", 1, mad_class, 1, method, 0x1234, attribute, modifier)
        request = (head.ljust(at, b"\0") + data).ljust(256, b"\0")
        reply = self.chip.answer(request)
        if reply is None:
            return None, None
        assert (len(reply), reply[3], reply[8:24]) == (256, 0x81, request[8:24])
        return int.from_bytes(reply[4:6]), reply[at:]

    def cr(self, method, address, count, data=b"", mad_class=0x0A):
        modifier = address >> 16 << 24 | count << 16 | address & 0xFFFF
        attribute, at = (0xFF50, 72) if mad_class == 1 else (0x50, 32)
        return self.mad(mad_class, method, attribute, modifier, data, at)

    def peek(self, address, count=1):
        return self.cr(GET, address, count)[1][: 4 * count]

    def poke(self, address, word):
        return self.cr(SET, address, 1, pack(">I", word))

    def spi(self, command, address=0, data=b""):
        if data:
            self.cr(SET, DATA, len(data) // 4, data)
        self.poke(ADDRESS, address)
        self.poke(COMMAND, command)
        return self.peek(DATA, 4)

    def program(self, address, data, command=0xC002241C):
        self.spi(0xC0062004)
        self.spi(command, address, data)

    def i2c(self, method, slave, offset, length, data=b""):
        status, payload = self.mad(0x0A, method, 0x13, 2, pack(">3I", length, slave, offset) + data)
        return status, payload and payload[12 : 12 + length]

    def register(self, register, method, body, mad_class=0x0A):
        """The TLV status and the register."""
        head = (0x08040000, register, method, mad_class, 3 << 27 | len(body) // 4 + 1 << 16)
        at = 64 if mad_class == 1 else 32
        status, tlvs = self.mad(mad_class, SET, 0xFF52, 0, pack(">IHBB8xI", *head) + body, at)
        if status is None:
            return None, None
        assert status == 0
        return tlvs[2] & 0x7F, tlvs[20 : 20 + len(body)]

    def mfba(self, method, address, data, bank=0):
        body = pack(">3I", bank << 4, len(data), address) + swapped(data)
        status, register = self.register(MFBA, method, body)
        return status, register and swapped(register[12:])

    def mfbe(self, address, flags=0):
        return self.register(MFBE, SET, pack(">3I", flags, 0, address))[0]


@pytest.mark.parametrize("name", WRITABLE)
def test_the_factory_image_boots_as_ordered(name):
    bench = Bench(name)
    ordered = (bench.chip.fw_version, bench.chip.psid, GUIDS)
    bench.time += 90
    assert unpack(">I", bench.mad(0x0A, GET, 0x17)[1][28:32]) == (90,)
    assert bench.mad(0x0A, SET, 0x12, 15)[0] == 0
    assert bench.restarts == [False]
    assert (bench.chip.fw_version, bench.chip.psid, bench.chip.guids) == ordered
    assert (bench.chip.running, bench.chip.uptime, bench.chip.writes) == (True, 0, 0)


@pytest.mark.parametrize("name", WRITABLE)
def test_damage_stops_the_boot_of_that_switch_alone(name):
    bench, twin = Bench(name), Bench(name)
    assert twin.chip.bootable()
    storage = bench.chip.storage
    for start in [slave << 16 for slave in (0x56, 0x57, 0x52, 0x53)] if name == "is3" else [0]:
        storage.write(start + 0x40, bytes(byte ^ 1 for byte in storage.read(start + 0x40, 0x2000)))
    bench.chip.boot(cold=True)
    assert (bench.chip.running, bench.chip.bootable()) == (False, None)
    assert bench.mad(0x0A, GET, 0x17) == (None, None)
    assert twin.chip.bootable() == (twin.chip.fw_version, GUIDS)


@pytest.mark.parametrize("name", WRITABLE)
def test_a_blank_chip_answers_with_no_identity(name):
    bench = Bench(name, blank=True)
    bench.reload()
    assert (bench.chip.running, bench.chip.bootable()) == (True, None)
    assert bench.chip.fw_version == Version(0, 0, 0)
    assert bench.chip.guids.node != GUIDS.node


def test_cr_space_answers_by_the_chosen_classes():
    def statuses(bench):
        return [bench.cr(GET, 0xF0014, 1, mad_class=each)[0] for each in (9, 0x0A, 1)]

    assert statuses(Bench("is4")) == [0, 0, 0]
    assert statuses(Bench("is3")) == [0, 0, 0x0C]
    assert statuses(Bench("is4", cr_classes="smp")) == [0x0C, 0x0C, 0]
    assert statuses(Bench("is4", cr_classes="09", silent_refusals="yes")) == [0, None, None]
    assert statuses(Bench("unknown", device_id=0x1234)) == [0x0C] * 3
    assert Bench("is3").peek(0x60014)[2:] == b"\xb9\x24"
    assert Bench("quantum3").peek(0xF0014)[2:] == b"\x02\x5b"
    assert Bench("quantum", cr_locked=True).peek(0xF0014).hex() == "bad0cafe"


@pytest.mark.parametrize(
    ("manner", "status", "left"), [("served", 0, 2), ("reversed", 0, 1), ("refused", 0x1C, 0)]
)
def test_scattered_writes(manner, status, left):
    bench = Bench("is4", scattered=manner)
    records = pack(">6I", ADDRESS, 1, 0xFFFFFFFF, ADDRESS, 2, 0xFFFFFFFF)
    assert bench.mad(0x0A, SET, 0x50, 2 << 22 | 2 << 16, records)[0] == status
    assert int.from_bytes(bench.peek(ADDRESS)) == left


def test_an_eeprom_wraps_in_its_page_and_is_deaf_while_it_writes():
    bench = Bench("is3", absent_slaves="0x52")
    assert bench.i2c(SET, 0x53, 0xFF3C, 8, b"endSTART")[0] == 0
    assert [bench.i2c(GET, slave, 0, 4)[0] for slave in (0x53, 0x56, 0x52)] == [0x1C, 0, 0x1C]
    bench.time += 0.005
    page = bench.i2c(GET, 0x53, 0xFF00, 64)[1]
    assert (page[:4], page[-4:]) == (b"TART", b"endS")
    assert bench.i2c(GET, 0x53, 0, 68)[0] == 0x1C


def test_reading_the_gateway_takes_its_lock():
    bench = Bench("is4")
    assert [bench.peek(COMMAND)[0], bench.peek(COMMAND)[0], bench.chip.locked] == [0, 0x80, True]
    bench.poke(COMMAND, 0)
    assert not bench.chip.locked


def test_flash_needs_write_enable_and_only_clears_bits():
    bench = Bench("is4")
    bench.spi(0xC002241C, SPARE, bytes(16))
    bench.program(SPARE, b"\x0f" * 16)
    bench.program(SPARE, b"\xfc" * 16)
    bench.spi(0xC002241C, SPARE, bytes(16))
    assert bench.spi(0xC003241D, SPARE) == b"\x0c" * 16
    assert bench.chip.writes == 2


def test_busy_flash_ignores_all_but_status():
    bench = Bench("is4")
    bench.program(SPARE, b"", 0xC020200C)
    bench.program(SPARE, bytes(16))
    assert bench.spi(0xC0052215)[0] & 1
    bench.time += 0.02
    assert not bench.spi(0xC0052215)[0] & 1
    assert bench.spi(0xC003241D, SPARE) == b"\xff" * 16


def test_an_open_transfer_takes_the_next_opcode_as_data_and_wraps():
    bench = Bench("is4")
    bench.program(SPARE + 0xF0, b"A" * 16, 0xC002243C)
    bench.poke(COMMAND, 0)
    bench.reload()
    assert bench.chip.writes == 0
    bench.spi(0xC0062004)
    assert bench.chip.storage.read(SPARE, 256) == b"\x06" + b"\xff" * 239 + b"A" * 16


def test_a_streamed_read_goes_on_where_it_stopped():
    bench = Bench("is4")
    streamed = [bench.spi(command) for command in (0xC003243D, 0xC0002431, 0xC0002411)]
    assert b"".join(streamed) == bench.chip.storage.read(0, 48)


def test_a_slow_gateway_drops_commands_until_polled():
    bench = Bench("is4", gateway_busy_polls=2)
    bench.poke(COMMAND, 0xC09F2215)
    bench.poke(COMMAND, 0xC0052215)
    assert [bench.peek(COMMAND)[0] for _ in range(3)] == [0xC0, 0xC0, 0x80]
    assert bench.peek(DATA)[:2] == b"\xef\x40"


@pytest.mark.parametrize(("stale", "seen"), [(False, b"MTFW"), (True, bytes(4))])
def test_command_and_data_in_one_read(stale, seen):
    bench = Bench("is4", gateway_stale_data=stale)
    bench.poke(COMMAND, 0xC003241D)
    assert bench.peek(COMMAND, 8)[16:20] == seen


@pytest.mark.parametrize(
    ("manner", "status", "stored"), [("accepted", 0, 128), ("truncated", 0, 32), ("refused", 7, 0)]
)
def test_large_writes(manner, status, stored):
    bench, data = Bench("switchx", large_writes=manner), bytes(range(128))
    assert bench.mfba(SET, SPARE, data)[0] == status
    assert bench.mfba(GET, SPARE, bytes(128))[1] == data[:stored].ljust(128, b"\xff")
    assert bench.chip.storage.read(SPARE, stored) == data[:stored]


def test_large_reads_and_blocks_of_attribute_0x51():
    assert Bench("switchx", large_reads="refused").mfba(GET, SPARE, bytes(64))[0] == 7
    partial = Bench("switchx", large_reads="partial").mfba(GET, SPARE, bytes(64))
    assert partial == (0, b"\xff" * 32 + bytes(32))
    status, block = Bench("switchib").mad(0x0A, GET, 0x51, MFBA, pack(">4x3I", 0, 128, 0))
    assert (status, block[16:20]) == (0, b"WFTM")


def test_registers_are_refused_where_the_chip_lacks_them():
    assert Bench("switchx").register(MGIR, GET, bytes(160))[0] == 4
    assert Bench("switchib").register(MGIR, GET, bytes(44), mad_class=1)[0] == 0x24
    assert Bench("switchib", msgi=False).register(MSGI, GET, bytes(128))[0] == 4
    assert Bench("switchib", class_a_registers=False).mad(0x0A, SET, 0xFF52)[0] == 0x0C
    assert Bench("switchx", firmware_owns_flash=False).mfba(GET, 0, bytes(32))[0] == 4
    assert Bench("quantum2", secured=True).mfba(GET, 0, bytes(32))[0] == 4
    assert Bench("quantum3").register(MFPA, GET, bytes(32))[0] == 4
    assert Bench("switchx").mfba(GET, 16, bytes(32))[0] == 7
    assert Bench("switchx", erase_64k=False).mfbe(SPARE, 1 << 29) == 7
    assert Bench("switchx", flash_part=0x2020).mfbe(SPARE + 0x1000) == 7


def test_mgir_by_smp_is_the_register_in_parts():
    bench = Bench("quantum3")
    register = bench.register(MGIR, GET, bytes(160))[1]
    assert unpack(">3I", register[0x44:0x50]) == bench.chip.fw_version
    assert bench.mad(1, GET, 0xFF17, 1, at=64)[1][:64] == register[0x20:0x60]


@pytest.mark.parametrize(("ignored", "seen"), [(False, b"\xff" * 4), (True, b"MTFW")])
def test_the_second_bank(ignored, seen):
    bench = Bench("switchib", banks=2, bank_ignored=ignored)
    assert bench.mfba(GET, 0, bytes(32), bank=1)[1][:4] == seen


def test_harm_to_the_running_copy_is_noticed():
    bench = Bench("switchx")
    assert [bench.mfbe(SPARE), bench.mfbe(0), bench.chip.running_copy_harmed] == [0, 0, False]
    bench.reload()
    assert [bench.mfbe(0x1000), bench.chip.running_copy_harmed] == [0, True]


def test_a_pending_update_can_lock_the_flash():
    bench = Bench("switchib", pending_locks_flash=True)
    assert [bench.mfbe(SPARE), bench.mfba(SET, 0, bytes(4))[0], bench.mfbe(SPARE)] == [0, 0, 7]


def test_the_semaphore_is_leased():
    def operate(operation, token=0):
        request = pack(">3I", 0, operation << 16 | 0x10, token)
        status, payload = bench.mad(1, SET, 0xFF53, 0, request, at=64)
        return status, int.from_bytes(payload[8:12])

    bench = Bench("quantum2", lock_held="semaphore", lease_exponent=1)
    assert operate(1) == (0, 0)
    bench.time += 0.11
    token = operate(1)[1]
    assert (operate(3, token + 1)[0], bench.chip.locked) == (0x1C, True)
    assert (operate(3, token), bench.chip.locked) == ((0, 0), False)
    assert Bench("quantum").mad(1, GET, 0xFF53)[0] == 0x0C


def test_stuck_bits():
    bench = Bench("switchx", stuck_bits=(SPARE + 1, 0x10))
    bench.mfba(SET, SPARE, bytes(4))
    assert bench.mfba(GET, SPARE, bytes(4))[1] == b"\0\x10\0\0"


@pytest.mark.parametrize("seed", range(6))
def test_a_power_cut_comes_at_the_counted_operation(seed):
    bench = Bench("switchx", cut_torn=seed)
    bench.mfbe(SPARE)
    bench.chip.set_option("cut_at", "2")
    assert bench.mfba(SET, SPARE, bytes(128))[0] == 0
    bench.reload()
    assert (bench.mfbe(SPARE), bench.restarts) == (None, [True])
    left = bench.chip.storage.read(SPARE, 128)
    assert left not in (bytes(128), b"\xff" * 128) if seed else left == b"\xff" * 128
    assert bench.mfbe(SPARE) == 0


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("colour", "red"),
        ("secured", "perhaps"),
        ("large_writes", "sometimes"),
        ("cut_at", "-1"),
        ("erase_ms", "nan"),
        ("stuck_bits", "0x100"),
        ("cr_classes", "0b"),
        ("flash_size", 1 << 22),
    ],
)
def test_a_bad_option_is_named(name, value):
    with pytest.raises(IbsparkError, match=name) as raised:
        Bench("switchx").chip.set_option(name, value)
    assert raised.value.code is Code.USAGE


def test_every_default_can_be_given_as_text():
    as_text = {name: str(option.default) for name, option in OPTIONS.items() if name != "image"}
    assert Bench("quantum", **as_text).chip.options == Bench("quantum").chip.options
