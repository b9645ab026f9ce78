"""The log of each host's own work."""

import elmjax


def test_each_phase_logs_its_seconds(tmp_path, caplog):
    caplog.set_level("DEBUG", "elmjax.hosts")
    run = elmjax.evolve(mutator="ast", evaluations=8, batch=8, out=tmp_path, progress=False)
    records = [record for record in caplog.records if record.name == "elmjax.hosts"]
    assert [record.phase for record in records][-3:] == ["mutate", "build", "score"]
    assert 0 < records[-2].seconds <= run.summary["seconds"]["build"] + 0.001
