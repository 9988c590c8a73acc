import numpy as np
import pytest
from numpy.testing import assert_allclose

from ogive.models.explanatory import categories, embedding, evened, numbers, predict
from ogive.models.explanatory.regression import NoisyEstimates, regress

KNOWN, ITEMS = 200, 1200
NEW = np.arange(KNOWN, ITEMS)


def estimated(truth, errors, random):
    return np.where(np.arange(ITEMS) < KNOWN, truth + errors * random.normal(size=ITEMS), np.nan)


def noise_blocks(random, count=10):
    columns = [numbers(f"x{k}", random.normal(size=ITEMS)) for k in range(count)]
    kinds = categories("kind", [[str(k)] for k in random.integers(12, size=ITEMS)])
    return [*columns, kinds, embedding("text", random.normal(size=(ITEMS, 40)))]


def test_the_regression_is_a_gaussian_process_at_the_top_of_its_evidence():
    random = np.random.default_rng(0)
    blocks = [numbers("x", random.normal(size=90)), embedding("v", random.normal(size=(90, 5)))]
    parts = [block.dense_rows(np.arange(90)) for block in blocks]
    values = parts[0][:, 0] + parts[1] @ random.normal(size=5) + random.normal(0, 0.6, 90)
    errors = random.uniform(0, 0.2, 80)
    fit = regress(blocks, NoisyEstimates(np.arange(80), values[:80], errors), 0.3)

    def covariance(first, second, unexplained):
        kernel = 1e4 + first * parts[0] @ parts[0].T + second * parts[1] @ parts[1].T
        return kernel + np.diag(unexplained + np.r_[errors, np.zeros(10)])

    def evidence(variances):
        known = covariance(*variances)[:80, :80]
        return -values[:80] @ np.linalg.solve(known, values[:80]) - np.linalg.slogdet(known)[1]

    best = np.r_[fit.priors, fit.unexplained]
    full = covariance(*best)
    gain = np.linalg.solve(full[:80, :80], full[:80, 80:]).T
    mean, variance = fit.predict(np.arange(80, 90))
    assert_allclose(mean, gain @ values[:80], atol=1e-6)
    assert_allclose(variance, np.diag(full[80:, 80:] - gain @ full[:80, 80:]), atol=1e-6)
    for step in np.vstack([np.eye(3), -np.eye(3)]):
        assert evidence(best * 1.2**step) < evidence(best)


def test_intervals_cover_the_truth_although_half_of_the_estimates_are_poor():
    random = np.random.default_rng(1)
    blocks = noise_blocks(random)
    truth = (
        blocks[0].columns[:, 0]
        + blocks[-2].columns @ random.normal(0, 0.7, 12)
        + random.normal(0, 0.4, ITEMS)
    )
    errors = np.where(np.arange(ITEMS) % 2, 0.1, 2.0)
    values = estimated(truth, errors, random)
    found = predict(blocks, values, errors, NEW)
    assert found.features == ["x0", "kind"]
    assert 0.83 < np.mean(np.abs(found.mean - truth[NEW]) < 1.645 * found.sd) < 0.97
    assert 0.83 < found.held_out.coverage < 0.97
    assert found.sd.mean() < 0.55 < 1.2 < predict(blocks, values, 0 * errors, NEW).sd.mean()


def test_useless_features_give_back_the_plain_prior():
    unchanged = 0
    for seed in range(10):
        random = np.random.default_rng(seed)
        errors = np.full(ITEMS, 0.2)
        values = estimated(random.normal(0.5, 1.3, ITEMS), errors, random)
        found, plain = (predict(blocks, values, errors, NEW) for blocks in (noise_blocks(random), []))
        unchanged += not found.features and np.array_equal([found.mean, found.sd], [plain.mean, plain.sd])
        assert plain.mean == pytest.approx(np.nanmean(values), abs=1e-3)
        assert plain.sd == pytest.approx(np.nanstd(values), rel=0.05)
    assert unchanged >= 9


def test_many_weak_columns_count_together():
    random = np.random.default_rng(2)
    blocks = noise_blocks(random, 30)[:30]
    truth = sum(block.columns[:, 0] for block in blocks) * 0.15 + random.normal(0, 0.7, ITEMS)
    found = predict(blocks, estimated(truth, 0, random), np.zeros(ITEMS), NEW)
    assert found.features == ["30 numeric columns"]
    assert np.corrcoef(found.mean, truth[NEW])[0, 1] > 0.6


def test_an_absent_unseen_or_wild_feature_does_not_mislead():
    random = np.random.default_rng(3)
    size, kind = random.normal(size=ITEMS), np.arange(ITEMS) % 6
    truth = size + (kind - 2.5) / 2 + random.normal(0, 0.3, ITEMS)
    size[KNOWN + 1], size[KNOWN + 2], kind[KNOWN + 3] = np.nan, 1e9, 99
    blocks = [numbers("size", size), categories("kind", [[str(k)] for k in kind])]
    found = predict(blocks, estimated(truth, 0, random), np.zeros(ITEMS), NEW)
    assert found.sd[0] < 0.4 < 0.8 < min(found.sd[1], found.sd[3])
    assert abs(found.mean[2]) < 6


def test_holding_out_whole_groups_exposes_a_feature_that_only_names_them():
    random = np.random.default_rng(4)
    group = np.arange(ITEMS) // 5
    values = estimated(random.normal(size=ITEMS)[group], 0.2, random)
    blocks, errors = [categories("group", [[str(each)] for each in group])], np.full(ITEMS, 0.2)
    assert predict(blocks, values, errors, NEW).held_out.correlation > 0.9
    check = predict(blocks, values, errors, NEW, groups=group).held_out
    assert check.error > 0.95 * check.plain_error


def test_errors_are_evened_only_where_they_follow_the_estimates():
    random = np.random.default_rng(5)
    a, b, unrelated = np.ones(500), random.normal(size=500), random.uniform(0.1, 1, 500)
    assert_allclose(evened(a, b, unrelated), unrelated, rtol=0.01)
    assert np.ptp(evened(a, b, 0.2 * np.cosh(b / 2))) < 1e-6
