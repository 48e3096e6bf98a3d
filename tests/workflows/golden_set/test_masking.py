"""What `collect` masks, and what it leaves. Every secret here is made up when the test runs."""

import base64
import json
import random
import re
import socket
import string

import pytest

import evalkit as ek

DICE = random.Random(0)
UPPER, HEX = string.ascii_uppercase + "234567", "0123456789abcdef"


def drawn(length, signs=string.ascii_letters + string.digits):
    return "".join(DICE.choices(signs, k=length))


def encoded(value):
    return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")


def pem(kind):
    return f"-----BEGIN {kind} KEY-----\n{drawn(64)}\n{drawn(30)}==\n-----END {kind} KEY-----"


BY_FORM = {
    "OpenAI key": "sk-" + "proj-" + drawn(48),
    "Anthropic key": "sk-" + "ant-api03-" + drawn(80),
    "Google key": "AI" + "za" + drawn(35),
    "Google access token": "ya" + "29." + drawn(60),
    "Hugging Face token": "hf" + "_" + drawn(34, string.ascii_letters),
    "Groq key": "gsk" + "_" + drawn(52),
    "AWS key id": "AK" + "IA" + drawn(16, UPPER),
    "AWS secret": drawn(19) + "/" + drawn(20),
    "Azure storage key": drawn(86) + "==",
    "GitHub token": "gh" + "p_" + drawn(36),
    "GitHub fine-grained token": "github" + "_pat_" + drawn(82),
    "GitLab token": "gl" + "pat-" + drawn(20),
    "Slack token": "xo" + f"xb-{drawn(12, string.digits)}-{drawn(12, string.digits)}-{drawn(24)}",
    "Slack webhook": "https://hooks." + f"slack.com/services/T{drawn(8, UPPER)}/B{drawn(8, UPPER)}/{drawn(24)}",
    "Discord webhook": "https://discord.com/api/" + f"webhooks/{drawn(18, string.digits)}/{drawn(68)}",
    "Teams webhook": "https://shop.webhook."
    + f"office.com/webhookb2/{drawn(32, HEX)}/IncomingWebhook/{drawn(32, HEX)}",
    "Discord token": f"M{drawn(23)}.{drawn(6)}.{drawn(27)}",
    "Stripe key": "sk" + "_live_" + drawn(24),
    "Stripe signing secret": "wh" + "sec_" + drawn(32),
    "Square secret": "sq0" + "csp-" + drawn(43),
    "Shopify token": "shp" + "at_" + drawn(32, HEX),
    "Twilio key": "SK" + drawn(32, HEX),
    "SendGrid key": "SG" + f".{drawn(22)}.{drawn(43)}",
    "Mailchimp key": drawn(32, HEX) + "-us12",
    "Telegram token": f"{drawn(9, '123456789')}:{drawn(35)}",
    "npm token": "npm" + "_" + drawn(36),
    "PyPI token": "pypi-" + "AgEIcHlwaS5vcmc" + drawn(72),
    "DigitalOcean token": "dop" + "_v1_" + drawn(64, HEX),
    "JSON web token": f"{encoded({'alg': 'HS256'})}.{encoded({'sub': 'ann'})}.{drawn(43)}",
    "RSA key": pem("RSA PRIVATE"),
    "SSH key": pem("OPENSSH PRIVATE"),
    "e-mail address": "ann@example.org",
    "IP address": "203.0.113.42",
    "French phone": "06 12 34 56 78",
    "Indian phone": "98765 43210",
    "international phone": "+81 3-1234-5678",
    "card": "5555 5555 5555 4444",
    "IBAN": "GB82 WEST 1234 5698 7654 32",
    "IBAN without spaces": "DE89370400440532013000",
    "US social security number": "078-05-1120",
    "UK national insurance number": "QQ 12 34 56 C",
    "Canadian SIN": "130 692 544",
    "Brazilian CPF": "390.533.447-05",
    "Spanish DNI": "12345678Z",
    "Italian fiscal code": "RCCMNL83S18D969H",
    "French NIR": "2 95 10 99 126 111 93",
    "Swedish personal number": "880320-0016",
    "Swiss AHV number": "756.9217.0769.85",
    "Aadhaar": "2341 2341 2346",
    "Chinese resident number": "360426199101010071",
    "Mexican CURP": "BOXW310820HNERXN09",
}
BY_NAME = {
    "password": "correct" + "horse",
    "Passwort": "sonnen" + "blume",
    "passphrase": "purple monkey dishwasher",
    "API key": "opensesame" + "please",
    "client secret": drawn(24, string.ascii_lowercase),
    "access token": drawn(32, HEX),
    "session id": drawn(26, HEX),
    "PIN": "4821",
    "CVV": "737",
    "verification code": "918273",
    "SSN": "219099999",
    "passport number": "X1234567",
    "driver's license": "D123-4567-8901",
    "tax id": "12-3456789",
    "routing number": "021000021",
    "account number": "000123456789",
    "medical record number": "84736251",
    "phone": "4155550132",
}
PLACEHOLDER = r"\[[a-z]+-[0-9a-f]+\]"


def collected(text, arguments, result, reply="Done."):
    call = {"id": "c1", "type": "function", "function": {"name": "save", "arguments": json.dumps(arguments)}}
    messages = [
        {"role": "user", "content": text},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": json.dumps(result)},
    ]
    case = ek.collect([{"messages": messages, "response": reply}]).iloc[0]
    asked, called, answered = case["input"]
    arguments = json.loads(called["tool_calls"][0]["function"]["arguments"])
    return asked["content"], arguments, json.loads(answered["content"]), case["logged_output"]


@pytest.mark.parametrize("kind", [*BY_FORM, *BY_NAME])
def test_each_kind_gets_one_mask_in_text_in_a_field_and_in_nested_json(kind, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("Nothing may be verified over the network."))
    value, name = (BY_FORM[kind], "note") if kind in BY_FORM else (BY_NAME[kind], kind)
    field = name.replace("'", "").replace(" ", "_")
    text = collected(f"My {name} is {value}, thanks.", {}, {})[0]
    mask = text.removeprefix(f"My {name} is ").removesuffix(", thanks.")
    assert re.fullmatch(PLACEHOLDER, mask)
    assert collected("Save it.", {field: value}, {})[1] == {field: mask}
    nested = collected("Save it.", {}, {"rows": [{"body": json.dumps({"user": {field: value}})}]})[2]
    assert json.loads(nested["rows"][0]["body"]) == {"user": {field: mask}}


@pytest.mark.parametrize(
    "text",
    [
        'It fails with {"user": "ann", "password": "VALUE"} every time',
        r"The log says {\"apiKey\": \"VALUE\"} and stops",
        "secret: VALUE",
        "user ann, pw: VALUE",
        "<password>VALUE</password>",
        "export PGPASSWORD=VALUE",
        "Server=db;Uid=ann;Pwd=VALUE;Encrypt=yes",
        "redis://:VALUE@cache.internal:6379",
        "https://shop.test/reset?token=VALUE&lang=en",
        "curl https://shop.test -u ann:VALUE",
        "Authorization: Basic VALUE",
        "**Password:** `VALUE`",
    ],
)
def test_a_secret_without_a_digit_is_masked_however_it_is_written(text):
    assert ek.collect([{"text": text.replace("VALUE", "swordfish")}])["input"][0] == text.replace(
        "VALUE", "[password-1]"
    )


def test_a_named_secret_is_masked_where_it_is_repeated_and_the_command_says_what_it_masked(capsys):
    form = {"newPassword": "swordfish", "headers": [{"name": "X-Api-Key", "value": "opensesame"}], "id": "078-05-1120"}
    case = collected("Make it swordfish please.", form, {"credentials": {"a": ["marmalade"]}}, "It is now swordfish.")
    assert not re.search("swordfish|opensesame|marmalade|078-05", json.dumps(case))
    assert case[3] == f"It is now {case[1]['newPassword']}."
    assert "Masked passwords and codes (3), identity and account numbers (1)." in capsys.readouterr().err


@pytest.mark.parametrize("kind", BY_FORM)
def test_a_value_that_ends_a_sentence_is_masked(kind):
    assert BY_FORM[kind] not in collected(f"It came from {BY_FORM[kind]}. Why?", {}, {})[0]


def test_orders_dates_and_talk_of_passwords_stay():
    text = (
        "My password is not working, my PIN is blocked and the token is expired. The secret is patience. "
        "See https://docs.shop.test/webhooks/signing for order 112-1234567-1234567, ORD-2024-001234 or #10023456, "
        "order 0123456789, invoice no. 123-456-7890, "
        "parcel 1Z999AA10123456784, id 123e4567-e89b-12d3-a456-426614174000, on 01.02.2024 or 03/04/2024 at 10:30, "
        "in version 1.2.3.4, for 1 250 000 or 12.345.678 euros."
    )
    fields = {
        "order_id": "0123456789",
        "max_tokens": 1000,
        "key": "colour",
        "boarding_pass": "yes",
        "has_password": True,
    }
    assert collected(text, fields, {"date": "2024-05-15", "token": ""})[:3] == (
        text,
        fields,
        {"date": "2024-05-15", "token": ""},
    )


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("My password is VALUE and it fails.", "darling"),
        ("My password is VALUE.", "butterfly"),
        ("my password is VALUE", "new-york-2020"),
        ("password=VALUE", "secure!23"),
        ("Password - VALUE", "Summer2024"),
        ("DOB: VALUE, thanks", "03/14/1985"),
        ("I was born on VALUE.", "14 March 1985"),
        ("From VALUE at 12:30:45, my password is definitely case-sensitive.", "2001:db8:85a3::8a2e:370:7334"),
    ],
)
def test_a_value_that_looks_like_an_ordinary_word_or_date_is_masked_where_its_name_gives_it_away(text, value):
    masked = ek.collect([{"text": text.replace("VALUE", value)}])["input"][0]
    assert re.sub(PLACEHOLDER, "VALUE", masked) == text


def test_a_field_or_the_question_before_it_gives_a_bare_value_away():
    fields = collected("Save it.", {"dateOfBirth": "1985-03-14", "phone": 4155550132.0, "total": 4155550132.5}, {})[1]
    assert [bool(re.fullmatch(PLACEHOLDER, str(value))) for value in fields.values()] == [True, True, False]
    said = ["Help.", "What is your password?", "Tr0ub4dor&3", "Your SSN, please?", "078051120", "The order?", "1002345"]
    messages = [{"role": ["user", "assistant"][n % 2], "content": words} for n, words in enumerate(said)]
    replies = [message["content"] for message in ek.collect([{"messages": messages}])["input"][0][2::2]]
    assert re.sub(r"-\w+", "", " ".join(replies)) == "[password] [id] 1002345"
