"""The vendor attributes that take one MAD each."""

from ibspark.layout import Bytes
from ibspark.mad.link import PROBE_TRIES, Link
from ibspark.mad.packet import PAYLOAD, Class, Method
from ibspark.vsmad.registers import Mgir
from ibspark.vsmad.wire import VENDOR_PAYLOAD, GeneralInfo, I2cAccess, Semaphore, VendorAttribute


async def general_info(link: Link) -> GeneralInfo:
    reply = await link.request(Class.VENDOR_0A, Method.GET, VendorAttribute.GENERAL_INFO)
    return GeneralInfo(reply[VENDOR_PAYLOAD:])


async def mgir_by_smp(link: Link) -> Mgir:
    mgir = Mgir()
    for index, part in enumerate(Mgir.SMP_PARTS):
        reply = await link.request(Class.SMP, Method.GET, VendorAttribute.SMP_GENERAL_INFO, index)
        mgir.raw[part] = reply[PAYLOAD : PAYLOAD + part.stop - part.start]
    return mgir


async def send_reset(link: Link, timer: int) -> None:
    """Sent once: after a lost reply, a second would reset the switch again."""
    await link.request(Class.VENDOR_0A, Method.SET, VendorAttribute.RESET, timer, tries=1)


async def i2c_read(link: Link, slave: int, offset: int, size: int) -> bytes:
    access = I2cAccess(length=size, slave=slave, offset=offset)
    return (await _i2c(link, Method.GET, access)).data[:size]


async def i2c_write(link: Link, slave: int, offset: int, data: Bytes) -> None:
    await _i2c(link, Method.SET, I2cAccess(length=len(data), slave=slave, offset=offset, data=data))


async def _i2c(link: Link, method: Method, access: I2cAccess) -> I2cAccess:
    attribute, port = VendorAttribute.EXTERNAL_PORT, I2cAccess.PORT_1
    reply = await link.request(Class.VENDOR_0A, method, attribute, port, access.raw, VENDOR_PAYLOAD)
    return I2cAccess(reply[VENDOR_PAYLOAD:])


async def semaphore(
    link: Link, method: Method, request: Semaphore, *, tries: int = PROBE_TRIES
) -> Semaphore:
    attribute = VendorAttribute.SEMAPHORE
    reply = await link.request(Class.SMP, method, attribute, 0, request.raw, tries=tries)
    return Semaphore(reply[PAYLOAD:])
