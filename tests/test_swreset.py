"""swreset, and its proof that the switch restarted."""

import pytest

from ibspark import IbsparkError


def test_case_28_a_reset_must_be_seen_to_happen(new_lab, on):
    lab = new_lab("quantum", reset="ignored")
    ran = on(lab, "swreset", "--wait")
    assert ran.status == 4 and "no effect" in ran.err
    lab = new_lab("quantum")
    lab.node.stays_down = True
    assert "not back" in on(lab, "swreset", "--wait", "--timeout", 40).err


def test_case_28_falling_back_to_old_firmware_is_no_success(new_lab, on):
    lab = new_lab("is3")
    lab.burn()
    lab.chip.storage.clear()
    lab.chip.manufacture(lab.chip.storage)
    assert on(lab, "swreset", "--wait", "--json").json["error"]["code"] == "wrong-after-reset"


def test_case_31_reset_needs_no_flash_but_a_managed_switch_may_forbid_it(new_lab, on):
    lab = new_lab("quantum2", secured=True, cr_locked=True)
    assert on(lab, "swreset", "--wait").status == 0
    lab.node.managed = True
    assert on(lab, "swreset", "--wait").status == 0
    lab.chip.set_option("managed_reset", False)
    ran = on(lab, "swreset")
    assert ran.status == 3 and "managed" in ran.err and lab.node.restarts == 2


def test_case_12_after_a_reset_the_switch_is_found_by_guid(new_lab, on):
    lab = new_lab("switchib")
    lab.node.lid_changes = True
    ran = on(lab, "swreset", "--wait")
    assert ran.status == 0 and f"now has LID {lab.node.lid}" in ran.err and lab.node.lid != 8


@pytest.mark.parametrize("lost", ["lose_requests", "lose_replies"])
def test_a_lost_reset_restarts_the_switch_exactly_once(new_lab, on, lost):
    lab = new_lab("switchx")
    faults = lab.model.faults

    def lose_one():
        setattr(faults, lost, 1.0)
        faults.at(1, lambda: setattr(faults, lost, 0.0))

    faults.at(lambda _lid, mad: mad[1] == 0x0A and mad[16:18] == b"\0\x12", lose_one)
    assert on(lab, "swreset").status == 0
    assert lab.node.restarts == 1


def test_a_reset_names_who_loses_a_link(new_lab):
    lab, asked = new_lab("is4"), []
    with pytest.raises(IbsparkError):
        lab.do("swreset", confirm=lambda question: asked.append(question))
    assert asked[0].count("HCA-1") == 5 and lab.node.restarts == 0
