"""The tables of scenarios, from stored runs whose times and scores the test writes."""

import io
import math
from pathlib import Path

import pandas as pd
import pytest
from stored import number, reaching, store

import fedbench

PHONES = {"label": "phones", "speed_spread": 10}
BACKDOOR = {"name": "backdoor", "version": "1", "options": {"share": 0.2}}
ATTACKED = {"label": "attacked", "attack": BACKDOOR}


def store_entry(name, final, scenario=None, first=5, pace=1.0, success=None, **facts):
    """It passes 90% in round `first`, and a round takes about `pace` seconds."""
    for seed in range(3):
        (scores,) = reaching(first)
        scores = [min(score, final) for score in scores[:-1]] + [final + seed / 1000]
        curves = {}
        if scenario:
            curves["simulated_seconds"] = [pace * (1 + seed / 100) * (row + 1) for row in range(20)]
        if success is not None:
            curves["attack_success"] = [success + seed / 1000] * 20
        record = {"is_timed": scenario == PHONES} | facts.get("record", {})
        others = facts | {"record": record}
        store(name, scores, seed, scenario=scenario, curves=curves, rounds=20, **others)


@pytest.fixture
def study():
    store_entry("large", 0.98)
    store_entry("small", 0.93, first=10)
    store_entry("large", 0.97, PHONES, pace=10)
    store_entry("small", 0.92, PHONES, first=10, pace=1)
    store_entry("large", 0.91, ATTACKED, success=0.02)
    store_entry("small", 0.96, ATTACKED, success=0.98)
    return fedbench.load("out")


def answers(leaderboard):
    return [" ".join(table["answer"]) for table in leaderboard("json")["tables"]]


def test_each_scenario_has_its_own_ranking(study, leaderboard):
    entries = pd.read_csv(io.StringIO(leaderboard("csv"))).set_index(["scenario", "architecture"])
    best = entries.query("verdict == 'best'").index.tolist()
    assert best == [("ideal", "large"), ("phones", "large"), ("attacked", "small")]
    assert entries.seeds.tolist() == [3] * 6
    assert entries.seconds_to_target["phones"].tolist() == pytest.approx([50.5, 10.1])
    assert entries.time_verdict["phones"].tolist() == ["worse", "best"]
    assert entries.seconds_to_target["ideal"].isna().all()
    assert number(study.table(only="ideal").loc["large", "a"]) == 98.1
    assert number(study.table("summary", only="phones").loc["large", "mean"]) == 97.1
    with pytest.raises(fedbench.InputError, match="scenario phones"):
        study.table("summary")


def test_the_answer_names_a_faster_entry_and_a_backdoor(study, leaderboard):
    ideal, phones, attacked = answers(leaderboard)
    assert "simulated" not in ideal + attacked
    assert "Fastest to 90%: small, in 10.1 s" in phones
    assert "takes 50.5 s. That gap is significant." in phones
    assert "small, 96.1% (attack success 98.1%)" in attacked
    assert "attack: large, 91.1% (attack success 2.1%)" in attacked


@pytest.mark.parametrize("table", ["ranking", "score", "summary", "verdicts", "time", "entries"])
def test_no_table_of_scores_hides_the_attack(study, table):
    assert "98.1" in " ".join(study.table(table, only="attacked").loc["small"])


def test_the_attack_can_be_the_metric(study):
    compared = fedbench.compare("out", "small", metric="attack_success").set_index("scenario")
    assert compared.verdict["attacked"] == "better"
    assert compared.lead["attacked"] == pytest.approx(0.96)
    assert fedbench.compare("out", "small").time_verdict.tolist()[1] == "worse"


def test_a_rival_and_a_best_of_a_row_show_their_backdoors(leaderboard):
    store_entry("net", 0.96, ATTACKED, success=0.01, algorithm="robust")
    store_entry("poor", 0.5, ATTACKED, success=0.01, algorithm="robust")
    store_entry("poor", 0.5, ATTACKED, success=0.9, algorithm="plain")
    for seed in range(3):  # Seed noise hides the gap between the algorithms.
        curves = {"attack_success": [0.9] * 20}
        scores = [0.9 + 0.04 * seed] * 20
        store("net", scores, seed, algorithm="plain", scenario=ATTACKED, curves=curves, rounds=20)
    assert "plain (attack success 90.0%)" in answers(leaderboard)[0]
    results = fedbench.load("out")
    assert number(results.table("best-in-each").loc["plain", "attack success (%)"]) == 90
    assert number(results.table("algorithms").loc["plain", "highest attack success (%)"]) == 90.1


def test_the_least_harmed_is_a_defence_and_not_training_alone(leaderboard):
    store_entry("net", 0.97, ATTACKED, success=0.9, algorithm="plain")
    store_entry("net", 0.95, ATTACKED, success=0.1, algorithm="robust")
    store_entry("net", 0.7, ATTACKED, success=0.0, algorithm="alone", parameters=0)
    assert "Least harmed by the attack: robust" in answers(leaderboard)[0]


def test_the_attackers_are_counted_in_whole_clients():
    store_entry("net", 0.97, ATTACKED, record={"client_sizes": [50] * 4})
    assert "1 of the 4 clients attacks" in fedbench.load("out").latex("ranking")


def test_a_model_of_one_class_does_not_win_on_attack_success(leaderboard):
    store_entry("net", 0.97, ATTACKED, success=0.1)
    store_entry("blank", 0.6, ATTACKED, success=0.0, state={"class_accuracy": [1.0, 0.0]})
    net, blank = leaderboard("json", "--metric", "attack_success")["entries"]
    assert (net["verdict"], blank["can_win"]) == ("best", False)
    assert net["rounds_to_target"] is None


def test_one_table_says_whether_the_best_changes(study):
    table = study.table("scenarios")
    assert table.columns.tolist() == ["ideal", "phones", "attacked"]
    assert list(map(number, table.loc["small"])) == [93.1, 92.1, 96.1]
    assert "The best changes: large in ideal, phones; small in attacked" in study.latex("scenarios")


def test_a_change_within_the_noise_is_not_called_one():
    for seed, (first, second) in enumerate([(0.9, 0.8), (0.8, 0.89), (0.85, 0.85)]):
        for scenario, scores in ((None, (first, second)), (PHONES, (second, first))):
            store("one", [scores[0]], seed, scenario=scenario)
            store("other", [scores[1]], seed, scenario=scenario)
    assert "not significantly: one in ideal" in fedbench.load("out").latex("scenarios")


def test_one_leader_everywhere_is_not_called_sure_within_the_noise():
    for seed, (first, second) in enumerate([(0.9, 0.8), (0.8, 0.89), (0.85, 0.85)]):
        for scenario in (None, PHONES):
            store("one", [first], seed, scenario=scenario)
            store("other", [second], seed, scenario=scenario)
    assert "though others are not ruled out" in fedbench.load("out").latex("scenarios")


def test_scenarios_with_different_entries_show_no_change():
    store_entry("large", 0.98)
    store_entry("small", 0.93)
    store_entry("small", 0.92, PHONES)
    assert "different entries" in fedbench.load("out").latex("scenarios")


def test_a_quick_entry_that_misses_the_target_is_not_the_fastest(leaderboard):
    store_entry("large", 0.97, PHONES, pace=10)
    store_entry("tiny", 0.6, PHONES, pace=0.01)
    table = fedbench.load("out").table("time")
    assert table.time.tolist() == ["50.5 s", "∞"]
    assert table["time in all"].tolist() == ["202 s", "0.202 s"]
    assert table.loc["large", "verdict on time"] == "best"
    assert "Fastest" not in answers(leaderboard)[0]
    assert "may be faster: tiny." in answers(leaderboard)[0]


def test_training_alone_is_not_the_fastest_federation(leaderboard):
    store_entry("large", 0.97, PHONES, pace=10)
    store_entry("small", 0.92, PHONES, pace=1)
    store_entry("alone", 0.91, PHONES, pace=0.001, parameters=0)
    store_entry("lonely", 0.6, PHONES, pace=0.001, parameters=0)
    assert "Fastest to 90%: small" in answers(leaderboard)[0]
    assert "may be faster" not in answers(leaderboard)[0]


def test_a_ruinous_attack_does_not_lower_the_chosen_target():
    store_entry("net", 0.97, judging={"target": None})
    target = fedbench.load("out").target
    store_entry("net", 0.3, ATTACKED, judging={"target": None})
    assert fedbench.load("out").target == target


def test_a_claim_may_compare_scenarios(leaderboard):
    claim = {"claim": "Phones cost accuracy", "ahead": "ideal", "behind": "phones"}
    store_entry("net", 0.97)
    store_entry("net", 0.92, PHONES, judging={"claims": [claim]})
    assert leaderboard("json")["claims"][0]["verdict"] == "held"


def test_a_claim_is_decided_in_each_scenario(study, leaderboard):
    claim = {"claim": "Large is best", "ahead": "large", "behind": "small"}
    claims = [claim, claim | {"among": "phones"}, claim | {"measure": "attack_success"}]
    store_entry("large", 0.98, judging={"claims": claims})
    verdicts = [(row["claim"], row["verdict"]) for row in leaderboard("json")["claims"]]
    assert sorted(verdicts[:3]) + verdicts[3:] == [
        ("Large is best (scenario attacked)", "failed"),
        ("Large is best (scenario ideal)", "held"),
        ("Large is best (scenario phones)", "held"),
        ("Large is best (scenario phones)", "held"),
        ("Large is best (scenario attacked)", "held"),
    ]


def test_a_claim_about_time_is_decided_where_there_is_a_clock(study, leaderboard):
    claim = {"claim": "c", "ahead": "small", "behind": "large", "measure": "time"}
    changes = [{}, {"ahead": "large", "behind": "small"}, {"behind": "never"}, {"ahead": "never"}]
    store_entry("never", 0.5, PHONES, pace=2, judging={"claims": [claim | c for c in changes]})
    claims = leaderboard("json")["claims"]
    assert {row["claim"] for row in claims} == {"c (scenario phones)"}
    # The seeds take 10, 10.1 and 10.2 s, against five times as long. A miss counts as 20 rounds.
    assert [(row["verdict"], row["leads"]) for row in claims] == [
        ("held", "simulated seconds: +40.4 ± 12.5 over large"),
        ("failed", "simulated seconds: -40.4 ± 12.5 over small"),
        ("held", "simulated seconds: ≥ +30.3 ± 2.51 over never"),
        ("undecided", "simulated seconds: ≤ +10.1 ± 12.5 over large"),
    ]


def test_a_sweep_decides_a_claim_about_time(sweep, leaderboard):
    claim = {"claim": "c", "ahead": "fast", "behind": "slow", "measure": "time", "allowance": 2}
    scenarios = [{"label": "fast", "latency": 1}, {"label": "slow", "latency": 100}]
    results = sweep(scenarios=scenarios, claims=[claim], target=0.01)
    seconds = results.runs.groupby("scenario").seconds_to_target.mean()
    (row,) = leaderboard("json", folder="out-0")["claims"]
    assert f"{seconds.slow - seconds.fast:+,.0f} " in row["leads"]


def test_sub_models_have_bytes_and_no_tms(leaderboard):
    store_entry("net", 0.97, algorithm="whole", first=10)
    store_entry("net", 0.95, algorithm="parts", record={"has_sub_models": True})
    assert [row["tms"] for row in leaderboard("json")["entries"]] == [10_000, None]
    results = fedbench.load("out")
    assert results.runs.tms.isna().sum() == 3
    assert set(results.table("targets")["lowest TMS"]) <= {"whole", ""}
    assert fedbench.compare("out", "whole").tms_verdict.tolist() == ["undecided"]
    assert results.table("traffic").loc["whole", ["up", "down"]].tolist() == ["80.0 kB"] * 2


def test_without_scenarios_ideal_is_a_label_like_any_other(leaderboard):
    store_entry("net", 0.95)
    store_entry("net", 0.97, algorithm="Ideal")
    assert "scenario" not in leaderboard("csv") + leaderboard("markdown", "--table", "all")
    assert len(leaderboard("json", "--only", "ideal")["entries"]) == 1


def test_curves_are_drawn_against_time(study):
    lines = study.figure("time-curves", only="phones").axes[0].get_lines()
    ends = {line.get_label(): line.get_xdata()[-1] for line in lines}
    assert (ends["large"], ends["small"]) == pytest.approx((202, 20.2))


@pytest.mark.usefixtures("without_figures")
def test_a_site_that_rounds_counts_has_no_times_and_says_so(cli):
    small_counts = {"client_sizes": [7, 300], "test_sizes": [400, 400]}
    store_entry("net", 0.97, PHONES, record=small_counts)
    store_entry("net", 0.97, ATTACKED, success=0.5, record=small_counts)
    assert cli("publish", "out", "--site", "site").exit_code == 0
    runs = fedbench.load("site").runs
    assert all(map(math.isnan, runs.simulated_seconds))
    assert runs.attack_success.min() == 0.5
    assert "Simulated times are withheld" in Path("site/index.html").read_text("utf-8")
