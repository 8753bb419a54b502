import pytest

import ibspark


def test_a_script_under_ibspark_sim_stays_in_the_simulator(cli, tmp_path, monkeypatch):
    lab, real_state = tmp_path / "lab", tmp_path / "real"
    cli("sim", "create", lab, "--chip", "switchx")
    monkeypatch.setenv("IBSPARK_SIM", str(lab))
    with pytest.warns(match="simulated"), ibspark.connect(state_dir=real_state) as fabric:
        assert fabric.switch(8).burn(lab / "switchx.bin").changed
    assert not real_state.exists()
    assert cli("history", "--json").json["history"][0]["command"] == "burn"
