import io
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pandas as pd
import pytest

from analysis.report import published


def point_at(monkeypatch, port):
    monkeypatch.setattr(published, "HOSTS", {name: f"http://127.0.0.1:{port}/{name}" for name in published.HOSTS})


@pytest.fixture(autouse=True)
def host(monkeypatch, tmp_path):
    """A loopback stand-in for both hosts, so that no test here can reach the real ones."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            self.send_response(server.status)
            self.send_header("Content-Length", str(len(server.body) + server.missing_bytes))
            self.end_headers()
            self.wfile.write(server.body)

        def log_message(self, *args):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.requests, server.status, server.body, server.missing_bytes = [], 200, b"", 0
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    point_at(monkeypatch, server.server_port)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("GISTBENCH_CACHE", str(tmp_path / "cache"))
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def hosted(frame):
    errors = {"tuned": 0.1, "default": 0.2, "tuned_ensemble": 0.3}
    datasets = [f"table-{at:02}" for at in range(20)]
    variants = [
        frame({f"ANY ({subtype})": {name: [error] * 9 for name in datasets}}, datasets[2::3], method_subtype=subtype)
        for subtype, error in errors.items()
    ]
    return pd.concat(variants, ignore_index=True).assign(imputed=False)


def board_of(out):
    return pd.read_csv(io.StringIO(out)).set_index("method")


def test_each_table_is_fetched_once_and_joined_on_our_splits(report, trio, host, hosted):
    host.body = hosted.to_parquet()
    status, out, _ = report(trio, "--published", "--format", "csv")
    board = board_of(out)
    assert (status, len(board), set(board["n_splits"])) == (0, 11, {36})
    assert board.loc[["published:catboost-tuned", "published:tabswift"], "auc"].tolist() == pytest.approx([0.9, 0.8])
    assert "/current/cache/artifacts/tabarena-2026-07-13/methods/CatBoost/results/hpo_results.parquet" in host.requests
    assert report(trio, "--published", "--format", "csv")[1] == out
    assert len(host.requests) == 8


def test_imputed_scores_and_other_suites_are_never_joined(trio, host, hosted, tmp_path):
    host.body = hosted.assign(imputed=hosted["dataset"] == "table-00").to_parquet()
    results = pd.concat([trio, trio.assign(suite="talent")])
    added = published.with_published(results, tmp_path, labels=["published:tabm-tuned"]).iloc[len(results) :]
    assert (set(added["suite"]), set(added["method"]), len(added)) == ({"tabarena"}, {"published:tabm-tuned"}, 33)
    assert json.loads(added["provenance"].iloc[0])["release"] == "tabarena-2026-06-26"


def test_beyondarena_s_names_lose_their_hash(trio, host, hosted, tmp_path):
    host.body = hosted.assign(dataset=hosted["dataset"] + "-16dca0dbddf5").to_parquet()
    joined = published.with_published(trio.assign(suite="beyondarena"), tmp_path)
    assert joined.groupby("method").size().tolist() == [36] * 9


def test_other_suites_are_refused_before_any_request(report, trio, host):
    status, _, err = report(trio.assign(suite="starter"), "--published")
    assert (status, host.requests) == (2, [])
    assert "official splits" in err


def assert_download_fails(report, results, cache):
    status, out, err = report(results, "--published")
    assert (status, out) == (2, "")
    assert "Could not download http://127.0.0.1" in err
    assert "give --published a file or folder" in err
    assert not list(cache.rglob("*.parquet"))


@pytest.mark.parametrize("fault", [{"status": 503}, {"body": b"<html>Log in</html>"}, {"missing_bytes": 9}])
def test_a_bad_answer_is_reported_and_not_cached(report, trio, host, hosted, tmp_path, fault):
    vars(host).update({"body": hosted.to_parquet()} | fault)
    assert_download_fails(report, trio, tmp_path / "cache")


@pytest.mark.parametrize("listening", [False, True], ids=["refused", "silent"])
def test_an_unreachable_host_is_reported(report, trio, monkeypatch, tmp_path, listening):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listening:
            port.listen()
        point_at(monkeypatch, port.getsockname()[1])
        monkeypatch.setattr("gistbench._downloads.SILENCE_LIMIT_S", 0.1)
        assert_download_fails(report, trio, tmp_path / "cache")


def test_a_damaged_cache_file_is_named(trio, host, hosted, tmp_path):
    host.body = hosted.to_parquet()
    published.with_published(trio, tmp_path)
    next(tmp_path.rglob("XGBoost.parquet")).write_bytes(host.body[:100])
    with pytest.raises(ValueError, match=r"XGBoost\.parquet is damaged"):
        published.with_published(trio, tmp_path)


def test_a_local_folder_with_two_releases_gives_the_pinned_one(trio, hosted, tmp_path):
    hosted.assign(ta_name="CatBoost", ta_suite="tabarena-2026-07-13").to_csv(tmp_path / "pinned.csv")
    (tmp_path / "notes.csv").write_text("name,date\nx,01/02/2024\ny,03/04/2024\n")
    hosted.assign(ta_name="CatBoost", ta_suite="tabarena-2027-01-01", metric_error=0.5).to_parquet(
        tmp_path / "z.parquet"
    )
    added = published.with_published(trio, tmp_path, sources=[tmp_path]).iloc[len(trio) :]
    assert added["metric_error"].tolist() == [0.1] * 36


def test_real_published_tables_join_from_a_local_folder(report, shared_data, host):
    folder = shared_data / "published"
    ours = pd.read_parquet(folder / "tabfm_results_per_split.parquet").assign(suite="tabarena")
    status, out, err = report(ours, "--published", folder, "--format", "csv")
    board = board_of(out)
    assert (status, len(board), host.requests) == (0, 9, [])
    assert "no scores of published:tabswift" in err
    lite = pd.read_parquet(folder / "tabarena_lite_results_per_split.parquet")
    expected = lite.query("method == 'CAT (tuned)' and problem_type == 'multiclass'")["metric_error"].mean()
    assert board.loc["published:catboost-tuned", ["log_loss", "n_splits"]].tolist() == pytest.approx([expected, 38])


def test_any_hosted_method_can_be_named_and_renamed(report, trio, host, hosted):
    host.body = hosted.to_parquet()
    names = ("TabPFN-3", "Forest=random-forest-tuned-ensemble")
    status, out, err = report(trio, "--published", *names, "--table", "leaderboard", "--format", "csv")
    assert status == 0, err
    assert board_of(out).loc[["published:TabPFN-3", "Forest"], "auc"].tolist() == pytest.approx([0.8, 0.7])
    assert host.requests == [
        "/current/cache/artifacts/tabarena-2026-07-13/methods/TabPFN-3/results/hpo_results.parquet",
        "/archive/cache/artifacts/tabarena-2025-06-12/methods/RandomForest/results/hpo_results.parquet",
    ]
    assert "hard-t vs published:limix" in report(trio, "--published", "--compare", "published:limix", "hard-t")[1]
    assert "hard-t vs published:LimiX" in report(trio, "--published", "LimiX", "--compare", "LimiX", "hard-t")[1]
    assert "hard-t vs lightgbm" in report(trio, "--published", "lightgbm", "--compare", "lightgbm", "hard-t")[1]
    status, _, err = report(trio, "--published", "resnet")
    assert (status, "'resnet'" in err, "TabPFN-3" in err) == (2, True, True)


def test_every_method_of_a_local_table_can_be_named_as_it_is_there(shared_data):
    path = shared_data / "published" / "tabarena_lite_results_per_split.parquet"
    lite = pd.read_parquet(path).query("not imputed")
    labels = [published.PREFIX + name for name in lite["method"].unique()]
    added = published.with_published(lite.assign(suite="tabarena"), None, [path], labels)
    means = added.groupby("method")["metric_error"].mean()
    assert means[labels].tolist() == pytest.approx(means[lite["method"].unique()].tolist())


@pytest.mark.parametrize(("suite", "collection"), [("tabarena", "tabarena"), ("beyondarena", "beyond")])
def test_the_hosted_methods_are_those_of_the_package_tabarena(suite, collection):
    module = pytest.importorskip(f"tabarena.contexts.{suite}.methods")
    theirs = getattr(module, f"{collection}_method_metadata_collection").method_metadata_lst
    assert len(theirs) == sum(map(len, published.RELEASES[suite].values()))
    for each in theirs:
        assert published._hosted(each.method, suite) == (each.method, each.suite)
        assert published.host_of(each.suite) == {"s3": "archive", "r2": "current"}[each.cache_type]
        assert (each.method in published.SYSTEMS) == (each.method_type == "baseline")
