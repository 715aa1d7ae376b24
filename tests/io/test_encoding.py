"""Detection of character encodings, through `read_table`."""

import pytest

from bayes_tasks import InputError, read_table


@pytest.fixture
def read_bytes(tmp_path):
    def read_bytes(content, **settings):
        (tmp_path / "t.csv").write_bytes(content)
        return read_table(tmp_path / "t.csv", **settings).to_pydict()

    return read_bytes


def format_csv(values, row_count=30):
    return "id;value\n" + "".join(f"{n};{values[n % len(values)]}\n" for n in range(row_count))


@pytest.mark.parametrize(
    ("encoding", "towns"),
    [
        ("cp932", ["東京", "大阪", "名古屋"]),
        ("gbk", ["北京", "上海", "广州"]),
        ("gb18030", ["北京", "刘𬀩", "广州"]),
        ("big5", ["臺北", "高雄", "臺中"]),
        ("cp949", ["서울", "부산", "대구"]),
        ("koi8_r", ["Москва", "Казань", "Самара"]),
        ("cp1251", ["Москва", "Казань"]),
        ("cp1253", ["Αθήνα", "Πάτρα"]),
        ("cp1250", ["Plzeň", "České Budějovice"]),
        ("cp1252", ["São Paulo", "Århus"]),
        ("mac_roman", ["Köln", "München", "Düsseldorf"]),
        ("cp850", ["Köln", "München", "Düsseldorf"]),
        ("utf-16-le", ["Köln", "東京", "Bath"]),
        ("utf-8", ["é", "e"]),
    ],
)
def test_encoding_is_detected(encoding, towns, read_bytes):
    content = "id,town\n" + "".join(f"{n},{towns[n % len(towns)]}\n" for n in range(30))
    assert read_bytes(content.encode(encoding))["town"][: len(towns)] == towns


def test_detected_legacy_encoding_is_logged(read_bytes, caplog):
    read_bytes(format_csv(["Москва", "Казань"]).encode("cp1251"))
    assert caplog.messages == ["t.csv: read as cp1251. If letters are wrong, set `encoding`."]


@pytest.mark.parametrize(
    "values",
    [
        ["Besançon", "Genève", "Orléans"],
        ["Under £10k", "£10k to £20k", "none"],
        ["St John\u2019s", "King\u2019s Lynn", "Bath"],
        ["Meißen", "Neuß", "Bonn"],
        ["Genève", "Nîmes"],
        ["£10 Müller", "£17 José"],
    ],
)
def test_windows_1252_file_always_prompts_for_the_setting(values, read_bytes, caplog):
    # chardet may guess another code page for these, so the guess must never go unreported.
    content = format_csv(values).encode("cp1252")
    try:
        read_bytes(content)
        message = caplog.text
    except InputError as error:
        message = str(error)
    assert "`encoding`" in message
    assert read_bytes(content, encoding="cp1252")["value"][: len(values)] == values


@pytest.mark.parametrize(
    "values", [["£5 off", "£12 off", "none"], ["Café", "Inn", "Bar"], ["£1200.50"], ["¥1200"]]
)
def test_uncertain_encoding_is_rejected_naming_the_setting(values, read_bytes):
    content = format_csv(values).encode("cp1252")
    with pytest.raises(InputError, match=r"t.csv is not UTF-8.*Set `encoding`"):
        read_bytes(content)
    assert read_bytes(content, encoding="cp1252") == read_bytes(format_csv(values).encode())


@pytest.mark.parametrize("settings", [{"encoding": "cp1252"}, {}], ids=["cp1252", "utf-8"])
@pytest.mark.parametrize(
    ("raw_text", "expected"),
    [
        ("£1200.50", 1200.5),
        ("-£1200.50", -1200.5),
        ("€1200.50", 1200.5),
        ("1200,50 €", 1200.5),
        ("1\xa0200,50\xa0€", 1200.5),
        ("1\xa0200", 1200),
        ("¥1200", 1200),
    ],
)
def test_amounts_with_non_ascii_signs_are_numbers(raw_text, expected, settings, read_bytes):
    content = format_csv([raw_text]).encode(settings.get("encoding", "utf-8"))
    assert read_bytes(content, **settings)["value"] == [expected] * 30


def test_wrong_encoding_setting_is_rejected_with_the_line_number(read_bytes):
    with pytest.raises(InputError, match=r"line 3 is not valid utf-8.*`encoding`"):
        read_bytes("a,b\n1,x\n2,é\n".encode("cp1252"), encoding="utf8")


def test_legacy_bytes_after_the_sample_are_rejected_with_the_line_number(read_bytes):
    content = ("a;b;c\n" + "1;;x\n" * 450_000 + "2;7;Crème brûlée\n").encode("cp1252")
    with pytest.raises(InputError, match=r"line 450,002 is not valid utf-8.*`encoding`"):
        read_bytes(content)
    assert read_bytes(content, encoding="cp1252")["c"][-1] == "Crème brûlée"


def test_utf8_sample_may_end_within_a_character(read_bytes):
    # The sample has an even length, and each "é" starts at an odd offset.
    content = "town\n" + ("é" * 1000 + "x\n") * 1100
    assert set(read_bytes(content.encode())["town"]) == {"é" * 1000 + "x"}
