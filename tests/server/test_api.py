"""The protocol, as its clients use it."""

import pytest
from deep_translator import LibreTranslator
from deep_translator.exceptions import AuthorizationException
from libretranslatepy import LibreTranslateAPI

from jaxformer.errors import UserError
from jaxformer.server.directions import DirectionIndex
from jaxformer.server.limits import ApiError
from tests.server.fakes import FakeTranslator

ENGLISH, GERMAN = "The dog runs in the park.", "Das ist ein kleines Haus."
FRENCH = "Le chien court dans le parc avec les enfants."


def test_libretranslatepy_translates_detects_and_lists(start_server):
    client = LibreTranslateAPI(start_server(api_key="secret").url, "secret")
    assert client.translate("Grüße & 1+1", "en", "de") == "de:GRÜSSE & 1+1"
    assert client.translate(GERMAN, "auto", "en") == f"eng:{GERMAN.upper()}"
    [detection] = client.detect(GERMAN)
    assert detection["language"] == "de" and 50 < detection["confidence"] <= 100
    assert client.languages() == [
        {"code": "en", "name": "English", "targets": ["de", "fr"]},
        {"code": "de", "name": "German", "targets": ["en"]},
        {"code": "fr", "name": "French", "targets": []},
    ]


def test_deep_translator_translates_and_reports_wrong_key(start_server):
    url = f"{start_server(api_key='secret').url}/"
    client = LibreTranslator("auto", "fr", api_key="secret", custom_url=url)
    assert client.translate_batch(["Hello", "a café"]) == ["fr:HELLO", "fr:A CAFÉ"]
    with pytest.raises(AuthorizationException):
        LibreTranslator("en", "de", api_key="wrong", custom_url=url).translate("Hello")


def test_translate_accepts_every_body_encoding(server):
    fields = {"q": "süß dog", "source": "en", "target": "de", "glossary": '{"dog": "Hund"}'}
    json_text = '{"q": "süß dog", "source": "en", "target": "de", "glossary": {"dog": "Hund"}}'
    for options in (
        {"params": fields},
        {"data": fields},
        {"files": {name: (None, value) for name, value in fields.items()}},
        {"data": "&".join(map("=".join, fields.items())).encode()},  # As `curl -d` sends it.
        {"data": json_text.encode()},
        {"data": json_text.encode("utf-8-sig"), "headers": {"Content-Type": "application/json"}},
    ):
        response = server.send_request("POST", "/translate", **options)
        assert response.json() == {"translatedText": "de:SÜSS Hund"}, options


def test_query_string_holds_the_longest_text(server):
    fields = {"q": "語" * 20_000, "source": "en", "target": "de"}
    assert server.send_request("POST", "/translate", params=fields).ok


def test_translate_shapes_fields_like_q(server):
    assert server.translate_text(["a"]).json() == {"translatedText": ["de:A"]}
    assert server.translate_text([]).json() == {"translatedText": []}
    body = server.translate_text([GERMAN, ENGLISH], source="auto", alternatives=1).json()
    assert body["translatedText"] == [GERMAN, f"de:{ENGLISH.upper()}"]
    assert [detection["language"] for detection in body["detectedLanguage"]] == ["de", "en"]
    assert body["alternatives"] == [[], [f"de:{ENGLISH.upper()} 1"]]


def test_alternatives_exclude_the_default_translation(server):
    assert server.translate_text("a", alternatives=9).json() == {
        "translatedText": "de:A",
        "alternatives": ["de:A 1", "de:A 2", "de:A 3"],
    }


def test_attention_lists_the_words_of_each_sentence(server):
    assert server.translate_text(["😀 b\nc", "d"], attention=True).json()["attention"] == [
        [
            {
                "sourceWords": ["😀", "b"],
                "targetWords": ["de:😀", "B"],
                "weights": [[1, 0], [0, 1]],
            },
            {"sourceWords": ["c"], "targetWords": ["C"], "weights": [[1]]},
        ],
        [{"sourceWords": ["d"], "targetWords": ["de:D"], "weights": [[1]]}],
    ]


def test_translate_html_keeps_markup(server):
    html = '<p>a <a href="x">süß</a> dog <code>b</code></p>'
    body = server.translate_text([html, "c"], format="html", glossary={"dog": "<Hund>"}).json()
    expected = '<p>A <a href="x">SÜSS</a> &lt;Hund&gt; <code>b</code></p>'
    assert body == {"translatedText": [expected, "C"]}


def test_translate_replaces_a_lone_surrogate(server):
    assert server.translate_text("a \ud83d").status_code == 200


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"q": None}, "q is missing"),
        ({"q": [1]}, "q is invalid: expected a string"),
        ({"q": ["a"] * 1001}, "at most 1,000 strings"),
        ({"q": ["a" * 10_000] * 3}, "30,000 characters, over the limit of 20,000"),
        ({"q": "a" * 2001, "attention": True}, "over the limit of 2,000"),
        ({"target": "xx"}, "No model translates to 'xx'"),
        ({"source": "de", "target": "fr"}, "No model translates German ('de') to French ('fr')"),
        ({"q": FRENCH, "source": "auto"}, "No model translates French ('fr') to German"),
        ({"format": "pdf"}, "format is invalid"),
        ({"alternatives": -1}, "alternatives is invalid"),
        ({"glossary": "dog=Hund"}, "glossary is invalid: expected a JSON object"),
        ({"glossary": {"dog": ""}}, "glossary is invalid"),
        ({"q": "REJECT"}, "Rejected REJECT"),
    ],
)
def test_translate_explains_invalid_parameters(server, fields, expected):
    response = server.translate_text(**{"q": "a", **fields})
    assert response.status_code == 400 and expected in response.json()["error"]


def test_malformed_requests_get_json_errors(server):
    multipart = {"Content-Type": "multipart/form-data; boundary=x"}
    for method, path, options, status_code in (
        ("POST", "/translate", {"data": '{"q": '}, 400),
        ("POST", "/translate", {"data": '{"q": ' + "[" * 100_000}, 400),
        ("POST", "/translate", {"json": ["a"]}, 400),
        ("POST", "/translate", {"data": "q=%FC&source=en&target=de"}, 400),
        ("POST", "/translate_file", {"data": "text", "headers": multipart}, 400),
        ("POST", "/translate_file", {"data": "file=a&source=en&target=de"}, 400),
        ("GET", "/translate", {}, 405),
        ("GET", "/missing", {}, 404),
    ):
        response = server.send_request(method, path, **options)
        assert (response.status_code, list(response.json())) == (status_code, ["error"]), options


def test_openapi_schema_describes_the_parameters(server):
    paths = server.send_request("GET", "/openapi.json").json()["paths"]
    schema = paths["/translate"]["post"]["requestBody"]["content"]["application/json"]["schema"]
    assert set(schema["required"]) == {"q", "source", "target"}
    assert server.send_request("GET", "/health").json() == {"status": "ok"}


@pytest.mark.parametrize(
    ("text", "expected_codes", "expected"),
    [
        ("Hello world", ["de", "en"], "en"),
        ("Angela Merkel", ["en"], "en"),
        ("123", ["en-GB"], "en-GB"),
        (FRENCH, ["de", "en"], "fr"),
        (FRENCH, ["und"], "und"),
    ],
)
def test_detector_prefers_expected_languages(detector, text, expected_codes, expected):
    assert detector.detect_language(text, expected_codes)["language"] == expected


def test_direction_index_matches_spellings_and_variants():
    index = DirectionIndex({"model": FakeTranslator("eng>pt_BR", "eng>de")})
    assert index.languages[1] == {"code": "pt-BR", "name": "Portuguese (BR)", "targets": []}
    for target in ("pt-BR", "por_br", "pt"):
        assert index.get_direction("EN-us", target).languages == ("eng", "pt_BR")
    with pytest.raises(ApiError, match="pt-PT"):
        index.get_direction("en", "pt-PT")


def test_direction_index_rejects_a_model_that_is_never_used():
    with pytest.raises(UserError, match="second would never be used"):
        DirectionIndex({"first": FakeTranslator("en>de"), "second": FakeTranslator("eng>deu")})
