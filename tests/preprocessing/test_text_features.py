"""Text in scripts without spaces, and the values that a model may name."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from bayes_tasks import BayesClassifier, Network
from bayes_tasks.preprocessing.feature_extraction.tokenizer import TokenizedTexts
from tests.model_factories import encode_records

# The first word of each language predicts the class.
WORDS_BY_LANGUAGE = {
    "Chinese": "损坏 天气 学校 工作 音乐 电影 城市 早上 晚饭 医生 火车 手机",
    "Japanese": "キャンセル 注文 を しました です 商品 が とても 届いた サイズ ありがとう 確認",
    "Thai": "ชำรุด สินค้า วันนี้ ได้รับ ขอบคุณ ราคา บริการ จัดส่ง ลูกค้า สอบถาม เวลา ที่อยู่",
}


def simulate_remarks(language, row_count=900):
    """Return remarks of 30 words and a number, and labels that the keyword predicts at 90%."""
    rng = np.random.default_rng(0)
    keyword, *other_words = WORDS_BY_LANGUAGE[language].split()
    has_keyword = rng.random(row_count) < 0.4
    remarks = []
    for index, words in enumerate(rng.choice(other_words, (row_count, 30)).tolist()):
        if has_keyword[index]:
            words[rng.integers(15, 30)] = keyword
        remarks.append("".join(words) + str(index))
    return pd.DataFrame({"remark": remarks}), has_keyword ^ (rng.random(row_count) < 0.1)


def test_unspaced_scripts_are_split_into_characters_with_their_marks():
    texts = pa.array(["iPhone坏了。OK", "", "น้ำดี", "naïve café"])
    tokenized = TokenizedTexts.from_texts(texts, split_unspaced=True)
    expected = ["iphone", "坏", "了", "ok", "น้", "ำ", "ดี", "naïve", "café"]
    assert tokenized.words.to_pylist() == expected
    assert tokenized.text_indices.tolist() == [0, 0, 0, 0, 2, 2, 2, 3, 3]
    assert np.flatnonzero(tokenized.is_continuation).tolist() == [1, 2, 5, 6]


@pytest.mark.parametrize("language", WORDS_BY_LANGUAGE)
@pytest.mark.slow
def test_keyword_late_in_an_unspaced_text_is_learned_and_quoted(language, tmp_path):
    X, y = simulate_remarks(language)
    keyword = WORDS_BY_LANGUAGE[language].split()[0]
    model = BayesClassifier("naive_bayes").fit(X[:600], y[:600])
    X, y = X[600:], y[600:]
    has_keyword = X["remark"].str.contains(keyword)

    probabilities = model.predict_proba(X)[:, 1]
    assert roc_auc_score(y, probabilities) > roc_auc_score(y, has_keyword) - 0.04

    reasons = model.posterior_table(X[has_keyword], reasons=1, reasons_for="True")["reason_1"]
    quotations = pd.Series([re.search('"(.*)"', reason)[1] for reason in reasons.dropna()])
    assert quotations.str.len().max() <= 12
    assert quotations.mode()[0] in keyword

    model.network_.write(tmp_path / "model.yaml")
    actual = Network.read(tmp_path / "model.yaml").posterior(X, "class")["True"]
    assert actual.tolist() == pytest.approx(probabilities)


@pytest.mark.parametrize("repetition", ["in one note", "in one group", "in copies of one row"])
@pytest.mark.slow
def test_name_from_one_record_or_group_is_not_stored(repetition):
    rng = np.random.default_rng(0)
    is_refund = rng.random(800) < 0.4
    notes = [f"we ask for a {'refund' if flag else 'quote'} on order" for flag in is_refund]
    frame = pd.DataFrame({"note": notes, "customer": np.arange(800), "y": is_refund})
    frame["note"] += " " + frame["customer"].astype(str)
    named_rows = pd.DataFrame({"note": ["kowalczyk " * 30], "customer": -1, "y": True})
    settings = {"group": ["customer"]} if repetition == "in one group" else {}
    if repetition == "in one group":
        notes = [f"kowalczyk {index}" for index in range(30)]
        named_rows = pd.DataFrame({"note": notes, "customer": -1, "y": True})
    elif repetition == "in copies of one row":
        named_rows = pd.concat([named_rows] * 30)

    schema, _ = encode_records(pd.concat([frame, named_rows]), "y", **settings)

    assert "'refund'" in schema.columns[0].decision
    assert "refund" in schema.columns[0].strongest_values
    assert "kowalczyk" not in schema.model_dump_json()


def simulate_incidents(has_lasting_word):
    """Return notes that name one of 100 consecutive incidents, each with its own risk."""
    rng = np.random.default_rng(0)
    incidents = np.arange(3000) // 30
    is_urgent = has_lasting_word & (rng.random(3000) < 0.3)
    notes = [
        f"caller {index} asks about the outage inc{incident} {'urgently' if flag else 'today'}"
        for index, (incident, flag) in enumerate(zip(incidents, is_urgent, strict=True))
    ]
    log_odds = rng.normal(-1, 2, 100)[incidents] + 2 * is_urgent
    labels = rng.random(3000) < expit(log_odds)
    return pd.DataFrame({"note": notes, "day": np.arange(3000) // 10, "y": labels})


def test_words_that_predict_only_their_own_period_are_left_out_under_time():
    frame = simulate_incidents(has_lasting_word=False)
    assert "note" in encode_records(frame, "y")[0].order
    assert "note" not in encode_records(frame, "y", time="day")[0].order


def test_training_rows_are_scored_without_the_labels_of_their_period():
    frame = simulate_incidents(has_lasting_word=True)
    schema, dataset = encode_records(frame, "y", time="day")
    scores = dataset.partitions[0].numeric_values[schema.order.index("note")]
    is_urgent = frame["note"].str.contains("urgently")
    assert abs(roc_auc_score(is_urgent, scores) - 0.5) > 0.45
    assert roc_auc_score(frame["y"][~is_urgent], scores[~is_urgent]) == pytest.approx(0.5, abs=0.12)


def test_token_weights_do_not_depend_on_the_order_of_rows():
    frame = simulate_incidents(has_lasting_word=True)
    expected, actual = (encode_records(rows, "y")[0] for rows in (frame, frame[::-1]))
    assert actual.input_columns["note"].lexicon == expected.input_columns["note"].lexicon
