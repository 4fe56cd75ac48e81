from ctxfold.hosts.dsh.logs import find_logs


def test_a_log_that_the_host_is_still_creating_is_left_out(tmp_path):
    folder = tmp_path / "sessions" / "work" / "s"
    folder.mkdir(parents=True)
    (folder / "session.v4.jsonl.zstd.3f9a.tmp").touch()
    (folder / "session.v4.jsonl.zstd").touch()

    assert find_logs(tmp_path) == [folder / "session.v4.jsonl.zstd"]
