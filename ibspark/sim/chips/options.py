"""What can be varied in a modelled chip: unconfirmed behaviours of real ones, and faults."""

from typing import Annotated as Doc
from typing import Any, Literal, NamedTuple, get_args, get_origin

from ibspark.errors import Code, IbsparkError

CR_ROUTES = ("09", "0a", "smp")


class Options(NamedTuple):
    # Fixed at the factory
    device_id: Doc[int, "The NodeInfo device id; 0 is the chip's usual one."] = 0
    image: Doc[Any, "An image (bytes or Image) to program in place of the sample."] = None
    flash_size: Doc[int, "Bytes of flash, a power of two; 0 is the sample's size."] = 0
    banks: Doc[Literal[1, 2], "How many equal parts make up the flash."] = 1
    encrypted: Doc[bool, "Quantum: runs and takes only encrypted firmware; implies secured."] = (
        False
    )

    # Vendor MADs
    cr_classes: Doc[str, "Which of 09, 0a and smp reach CR-space."] = ",".join(CR_ROUTES)
    cr_locked: Doc[bool, "CR-space reads 0xbad0cafe, and the flash registers are refused."] = False
    scattered: Doc[
        Literal["served", "class_a", "refused", "reversed"],
        "Scattered CR-space access: in order, in class 0x0a only, never, or last record first.",
    ] = "served"
    silent_refusals: Doc[bool, "An unsupported MAD gets no reply at all."] = False
    general_info_version: Doc[bool, "GeneralInfo holds the full firmware version."] = True
    managed_reset: Doc[bool, "GeneralInfo allows an in-band reset of a managed switch."] = True
    reset: Doc[
        Literal["restarts", "refused", "ignored"],
        "A software reset works, is refused, or is only acknowledged.",
    ] = "restarts"

    # InfiniScale III
    eeprom_page: Doc[Literal[64, 128, 256], "A write wraps at the end of such a page."] = 64
    i2c_limit: Doc[int, "The most bytes that one MAD reads or writes."] = 64
    eeprom_write_ms: Doc[float, "How long a slave answers an error after a write."] = 5.0
    absent_slaves: Doc[str, "EEPROMs that do not answer, such as 0x52,0x53."] = ""

    # Flash and its gateway
    flash_part: Doc[int, "JEDEC vendor and type; 0x2020 erases only 64 KiB at a time."] = 0xEF40
    bank_ignored: Doc[bool, "Every bank number reaches the first bank."] = False
    program_ms: Doc[float, "Gateway: how long the flash is busy after a page program."] = 0.0
    erase_ms: Doc[float, "Gateway: how long the flash is busy after an erase."] = 15.0
    gateway_busy_polls: Doc[int, "Polls for which a command stays busy and drops others."] = 0
    gateway_stale_data: Doc[bool, "Reading command and data in one MAD gives older data."] = False
    unlock_deselects: Doc[bool, "Releasing the gateway's lock also drops chip select."] = False
    firmware_owns_flash: Doc[bool, "If not, the flash is reached by the gateway alone."] = True
    cold_boot: Doc[Literal["lowest", "highest"], "Which of two valid copies is found."] = "lowest"
    blank: Doc[bool, "Storage is erased; the chip answers with a default GUID, as 0.0.0."] = False

    # Access registers
    class_a_registers: Doc[bool, "Registers are served in class 0x0a as well as by SMP."] = True
    advertise_registers: Doc[
        Literal["truthfully", "always", "never"], "GeneralInfo's bit for class 0x0a registers."
    ] = "truthfully"
    short_registers: Doc[bool, "A register that is sent cut short is served."] = False
    large_writes: Doc[
        Literal["accepted", "refused", "truncated"],
        "MFBA and MCDA writes over 32 bytes; truncated acknowledges them and stores 32.",
    ] = "accepted"
    large_reads: Doc[
        Literal["ok", "refused", "partial"],
        "MFBA and MCDA reads over 32 bytes; partial fills only the first 32.",
    ] = "ok"
    erase_64k: Doc[bool, "MFPA offers, and MFBE takes, the 64 KiB erase bit."] = True
    pending_locks_flash: Doc[bool, "MFBA and MFBE refuse changes until a reset."] = False
    msgi: Doc[bool, "MSGI, with the serial number, exists."] = True
    lease_exponent: Doc[int, "Quantum-2: the flash semaphore's lease is 50 ms << this."] = 8

    # Updates by the firmware itself: Quantum and Quantum-2
    mcc: Doc[bool, "The MCC family of registers exists."] = True
    mcc_steps: Doc[int, "Polls that each passing state lasts; 0 answers at once."] = 0
    mcc_seconds: Doc[float, "Seconds that each passing state lasts."] = 0.0
    mcc_stall: Doc[
        Literal["never", "initialize", "verify", "activate"], "The state that never ends."
    ] = "never"
    mcc_error: Doc[int, "An error code that every update ends with."] = 0
    mcc_error_at: Doc[
        Literal["initialize", "verify", "activate"], "The state in which that error arises."
    ] = "verify"
    mcc_refuses_pending: Doc[bool, "An update fails with error 9 while one is pending."] = True
    mcc_expiry: Doc[float, "Seconds after which an idle handle is freed; 0 is never."] = 0.0
    mcda_repeats: Doc[bool, "The last MCDA block may be sent again."] = False
    mirc: Doc[bool, "MIRC, which makes the running copy boot again, exists."] = True
    mnvda: Doc[bool, "MNVDA reads and sets the base GUID."] = True
    readable: Doc[bool, "Firmware can be read back through MCDA."] = True
    secured: Doc[bool, "The flash registers and the gateway are refused."] = False
    signed_only: Doc[bool, "An unsigned update fails with error 6."] = False

    # Faults
    lock_held: Doc[
        Literal["none", "gateway", "semaphore", "mcc"], "Another program takes this lock and dies."
    ] = "none"
    stuck_bits: Doc[str, "ADDRESS:MASK, bits of one byte that writes cannot control."] = ""
    stuck_at: Doc[Literal[0, 1], "The value that stuck bits take."] = 1
    cut_at: Doc[int, "Cut the power at this program or erase, counted from now; 1 is next."] = 0
    cut_torn: Doc[int, "A seed, not 0: the cut comes in mid-operation, not just after."] = 0


class Option(NamedTuple):
    default: Any
    help: str
    kind: Any


OPTIONS = {
    name: Option(Options._field_defaults[name], hint.__metadata__[0], hint.__origin__)
    for name, hint in Options.__annotations__.items()
}
FIXED_AT_FACTORY = frozenset({"device_id", "image", "flash_size", "banks", "encrypted"})

_TRUTH = {"true": True, "yes": True, "on": True, "1": True}
_TRUTH |= {"false": False, "no": False, "off": False, "0": False}
_LARGEST = {"device_id": 0xFFFF, "flash_part": 0xFFFF, "mcc_error": 0xFF, "lease_exponent": 32}


def numbers(text: str) -> list[int]:
    return [int(part, 0) for part in text.replace(":", ",").split(",") if part]


def parse_option(name: str, value: object) -> Any:
    """`value`, typed or as text from a command line, in the form that `Options` holds."""
    if name not in OPTIONS:
        raise IbsparkError(
            Code.USAGE, f"A simulated chip has no option {name!r}.", f"Use {', '.join(OPTIONS)}."
        )
    option = OPTIONS[name]
    if option.kind is Any:
        return value
    if isinstance(value, tuple | list):
        value = ",".join(map(str, value))
    try:
        return _parse(name, option.kind, str(value).replace(" ", "").lower())
    except (KeyError, ValueError):
        choices = ", ".join(map(str, get_args(option.kind)))
        raise IbsparkError(
            Code.USAGE,
            f"{value!r} is not a value of the chip option {name}.",
            f"{option.help} Use one of {choices}." if choices else option.help,
        ) from None


def _parse(name: str, kind: Any, text: str) -> Any:
    if kind is bool:
        return _TRUTH[text]
    if get_origin(kind) is Literal:
        return {str(choice): choice for choice in get_args(kind)}[text]
    if kind is str:
        if not _is_valid_list(name, text):
            raise ValueError(text)
        return text
    if text in _TRUTH:
        return kind(_TRUTH[text])
    number = float(text) if kind is float else int(text, 0)
    if not 0 <= number <= _LARGEST.get(name, 1 << 32):
        raise ValueError(text)
    if name == "flash_size" and number not in (0, *(1 << bits for bits in range(18, 27))):
        raise ValueError(text)
    return number


def _is_valid_list(name: str, text: str) -> bool:
    if name == "cr_classes":
        return set(text.split(",")) <= {*CR_ROUTES, ""}
    values = numbers(text)
    if name == "stuck_bits" and values:
        return len(values) == 2 and values[0] >= 0 and 0 < values[1] <= 0xFF
    return True
