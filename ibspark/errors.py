"""The error catalogue. `ibspark explain` and docs/troubleshooting.md both come from it."""

from enum import Enum, IntEnum, unique


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    USAGE = 2
    REFUSED = 3
    UNREACHABLE = 4
    BAD_IMAGE = 5
    INCOMPLETE = 6


_UNTOUCHED = "Nothing was written."
_BOOTS = "The switch still boots, with its old firmware or the new, and keeps its identity."
_DOCTOR = "Run `ibspark doctor`."
_AGAIN = "Run the same command again; it finishes the job."


@unique
class Code(Enum):
    """Each error's exit status, cause, recovery and effect on the switch."""

    # Wrong usage
    USAGE = (Exit.USAGE, "The command line is wrong.", "See `ibspark COMMAND --help`.")
    BAD_GUID = (
        Exit.USAGE,
        "A GUID is malformed.",
        "Write it as 0x001b0d5555000000 or 00:1b:0d:55:55:00:00:00.",
    )
    BAD_TARGET = (
        Exit.USAGE,
        "The target is malformed, or could mean two things.",
        "Give a LID (8), a GUID (0x001b0d5555000000), a route (0,1,5) or a description.",
    )
    BAD_FILE = (
        Exit.USAGE,
        "A topology, name-map, key, map or target file cannot be read or understood.",
        "Correct the file at the place named.",
    )
    BAD_PORT = (
        Exit.USAGE,
        "The switch has no such port, or the port no such speed.",
        "`ibspark -d TARGET show ports` lists its ports.",
    )
    BAD_SIMULATOR = (
        Exit.USAGE,
        "The simulator folder is missing, damaged, in use, or from a later release.",
        "`ibspark sim create DIR` makes a new one.",
    )

    # Reaching the fabric
    NO_LIBRARY = (
        Exit.UNREACHABLE,
        "libibumad is not installed.",
        "Install it: `apt install libibumad3` or `dnf install libibumad`.",
    )
    NO_MODULE = (
        Exit.UNREACHABLE,
        "The kernel module ib_umad is not loaded.",
        "Run `modprobe ib_umad` as root.",
    )
    NO_DEVICE_NODE = (
        Exit.UNREACHABLE,
        "The port's device under /dev/infiniband is missing.",
        "Run `udevadm trigger` as root; in a container, pass /dev/infiniband in.",
    )
    NO_PERMISSION = (
        Exit.UNREACHABLE,
        "This user may not open the port's device under /dev/infiniband.",
        "Run as root, or get read and write access to /dev/infiniband/umad*.",
    )
    NO_ADAPTER = (
        Exit.UNREACHABLE,
        "This host has no InfiniBand port, or not the one named with -C and -P.",
        "Use a host on the fabric (`ibstat` lists its ports), or try `ibspark demo`.",
    )
    NO_ACTIVE_PORT = (
        Exit.UNREACHABLE,
        "No InfiniBand port of this host has a link.",
        "Check the cable, and the port's state with `ibstat`.",
    )
    NO_SM = (
        Exit.UNREACHABLE,
        "No subnet manager has configured the fabric, so LIDs do not work.",
        "Start one (`systemctl start opensm`), or name the switch by GUID or directed route.",
    )
    TRANSPORT = (Exit.UNREACHABLE, "libibumad or the kernel refused a call.", _DOCTOR, _BOOTS)
    NO_ANSWER = (
        Exit.UNREACHABLE,
        "A node does not answer: an unused LID, a dead link, or a wrong M_Key, VS key or P_Key.",
        "`ibspark switches` lists the switches; `ibspark doctor` checks this host and its keys.",
    )
    NOT_FOUND = (
        Exit.UNREACHABLE,
        "No node of the fabric matches the target.",
        "`ibspark switches` lists the switches.",
    )
    NOT_BACK = (
        Exit.UNREACHABLE,
        "The switch was told to reset, and was not seen to restart in time.",
        "Look for it with `ibspark switches`; if it stays away, power-cycle it.",
        "The switch may still be starting.",
    )

    # Images
    IMAGE_UNREADABLE = (
        Exit.BAD_IMAGE,
        "The firmware file cannot be opened.",
        "Check its name and permissions.",
    )
    IMAGE_UNKNOWN = (
        Exit.BAD_IMAGE,
        "The file is in no format that ibspark reads. The vendor's InfiniScale III .img format "
        "is unpublished, so such files end here too.",
        "Give a .bin, .mfa, .mfa2 or .zip from the vendor, or an .img from `ibspark image pack`.",
    )
    IMAGE_DAMAGED = (
        Exit.BAD_IMAGE,
        "The file is truncated, or fails a checksum.",
        "Download or copy it again.",
    )
    IMAGE_LIMIT = (
        Exit.BAD_IMAGE,
        "The file is past a stated limit of size or nesting.",
        "Extract the image that you need, and give that.",
    )

    # Guards
    DECLINED = (Exit.REFUSED, "A question was not answered with yes.", "Answer y, or pass -y.")
    CHOOSE_PORT = (
        Exit.REFUSED,
        "This host has several active ports, and the same LID or route can name a different "
        "switch behind each.",
        "Choose the local port with -C and -P.",
    )
    NOT_A_SWITCH = (
        Exit.REFUSED,
        "The target is an adapter or a router.",
        "`ibspark switches` lists the switches.",
    )
    UNSUPPORTED = (
        Exit.REFUSED,
        "The chip or its firmware does not offer this operation.",
        "query, ping, show, port and counters work on any switch.",
    )
    WRONG_CHIP = (
        Exit.REFUSED,
        "The image is for another chip or chip revision.",
        "Get the image for the chip and PSID that `ibspark -d TARGET query --json` shows.",
    )
    WRONG_PSID = (
        Exit.REFUSED,
        "The image is for another board: its PSID differs from the switch's.",
        "Get the image for the switch's PSID, or cross-flash on purpose with --allow-psid-change.",
    )
    AMBIGUOUS_IMAGE = (
        Exit.REFUSED,
        "Different images carry the same PSID and version.",
        "Name the one file that you mean.",
    )
    DOES_NOT_FIT = (
        Exit.REFUSED,
        "The image is too large for the switch's storage, or is laid out for another.",
        "Get the image built for this board.",
    )
    NEEDS_MAP = (
        Exit.REFUSED,
        "InfiniScale III's EEPROM layout is unpublished, and no image has supplied it yet.",
        "Add `-i FILE.img`: only its field map is used.",
    )
    NOT_FAILSAFE = (
        Exit.REFUSED,
        "The only way to do this could leave the switch unbootable if power fails meanwhile.",
        "Make sure of the power, then add --no-failsafe.",
    )
    GUID_REFUSED = (
        Exit.REFUSED,
        "A new GUID is missing, zero, all ones, in use, or not stored by this chip.",
        "Give a GUID that no other node has; `ibspark show nodes` lists those in use.",
    )
    DUPLICATE_GUID = (
        Exit.REFUSED,
        "Two nodes have the same GUID.",
        "Give one a new GUID by its route: `ibspark -d ROUTE -guid NEW set-guid`.",
    )
    SWITCH_CHANGED = (
        Exit.REFUSED,
        "Another switch now answers at the address, or the switch changed since the plan.",
        "Run the command again, naming the switch by GUID.",
    )
    RESET_FIRST = (
        Exit.REFUSED,
        "An earlier burn awaits a reset, and the running copy cannot be made bootable again.",
        "Run `ibspark -d TARGET swreset --wait`, then this command again.",
        "The earlier burn stays pending.",
    )
    LOCKED = (
        Exit.REFUSED,
        "Another program holds the switch's lock, or was killed while it did.",
        "Wait for it. If you are sure that none is running on any host, add --clear-lock.",
    )
    BUSY_HERE = (
        Exit.REFUSED,
        "Another ibspark on this host is writing to the switch.",
        "Wait for it to end.",
    )
    WRONG_BACKUP = (
        Exit.REFUSED,
        "The backup was taken from another switch.",
        "Give this switch's own backup, or burn a firmware image.",
    )
    NO_ROLLBACK = (
        Exit.REFUSED,
        "The previous firmware is neither on the switch nor in an automatic backup.",
        "Burn the previous image; `ibspark -d TARGET history` names it.",
    )
    OWN_PATH = (
        Exit.REFUSED,
        "The change would cut this host off from the switch, so it could not undo it.",
        "Do it from a host with another path, or add --cut-own-path.",
    )
    UNSAFE_RESET = (
        Exit.REFUSED,
        "The switch's flash holds no bootable firmware, so it would not come back from a reset.",
        "Burn it first. If you know better, add --no-failsafe.",
    )
    FILE_EXISTS = (
        Exit.REFUSED,
        "The output file already exists.",
        "Choose another name, or add --overwrite.",
    )

    # Failures
    LOCAL_WRITE = (
        Exit.FAILED,
        "A local file cannot be written: a backup, report, trace, lock or the journal.",
        "Free some space or correct the permissions; IBSPARK_STATE_DIR moves the journal.",
        "Checked before the first write to a switch, so nothing was written.",
    )
    SWITCH_REFUSED = (
        Exit.FAILED,
        "The switch answered a request with an error.",
        "Try again with --conservative, and record it with --trace FILE.",
        _BOOTS,
    )
    FIRMWARE_REJECTED = (
        Exit.FAILED,
        "The switch's firmware examined the image and rejected it.",
        "Act on the switch's reason, which the message gives.",
        "The old firmware still boots.",
    )
    VERIFY_FAILED = (
        Exit.FAILED,
        "What was read back differs from what was written, after repeated tries.",
        "Try again with --conservative; the same address again means worn storage.",
        "The faulty copy was not committed; the other copy still boots.",
    )
    FLASH_DAMAGED = (
        Exit.FAILED,
        "The firmware stored on the switch is missing, fails a checksum, or is not the file given.",
        "Do not reset the switch. Burn a good image first.",
        "Nothing was written; the switch may not boot after a reset.",
    )
    LINK_LOST = (Exit.FAILED, "The switch stopped answering in mid-change.", _AGAIN, _BOOTS)
    LID_MOVED = (
        Exit.FAILED,
        "In mid-change, another switch took over the LID.",
        "Run `verify` on the other switch before it is next reset. Then run the command again, "
        "naming the switch by GUID.",
        f"{_BOOTS} The other switch may have received writes if no packet was lost in the move.",
    )
    STALLED = (Exit.FAILED, "The switch stayed busy and made no progress.", _AGAIN, _BOOTS)
    INTERRUPTED = (Exit.FAILED, "Ctrl-C or SIGTERM stopped the command.", _AGAIN, _BOOTS)
    WRONG_AFTER_RESET = (
        Exit.FAILED,
        "The switch restarted, but with other firmware, GUIDs or links than expected.",
        "Look at it with `query`, `verify` and `show links`; `rollback` goes back.",
        "The switch is running.",
    )
    INCOMPLETE = (
        Exit.INCOMPLETE,
        "A fabric-wide command left some switches undone or unproven.",
        "Deal with each switch listed, then run the same command again; it does only what is left.",
        "Each switch is in the state that the list gives.",
    )

    def __init__(self, exit: Exit, cause: str, recovery: str, effect: str = _UNTOUCHED) -> None:
        self.exit = exit
        self.cause = cause
        self.recovery = recovery
        self.effect = effect

    def __str__(self) -> str:
        return self.name.lower().replace("_", "-")


class IbsparkError(Exception):
    """Every failure that ibspark reports: a stable code, the cause here, and the next step."""

    def __init__(self, code: Code, message: str, next_step: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.next_step = next_step or code.recovery
